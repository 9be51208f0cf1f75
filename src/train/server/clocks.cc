#include "train/server/clocks.h"

#include <algorithm>

namespace lionet {

Clocks::Clocks(ProcessContext& context)
    : context_(context), clocks_(context.plan.topology().worker_groups, -1) {}

bool Clocks::binds() const {
  const Topology& topology = context_.plan.topology();
  return context_.plan.job().proto().cluster().has_max_staleness() && topology.worker_groups > 1 &&
         topology.RankInGroup(context_.process) == 0;
}

void Clocks::Announce(int64_t step) {
  wire::Header header;
  header.set_clock(step);
  Send(context_.plan.topology().ServerProcess(0, 0), header);
}

bool Clocks::MayBegin(int64_t step) const {
  return floor_ >= 0 && floor_ >= step - context_.plan.job().proto().cluster().max_staleness();
}

void Clocks::Forget() {
  floor_ = -1;
  std::ranges::fill(clocks_, -1);
}

void Clocks::OnMessage(const wire::Header& header) {
  if (header.body_case() == wire::Header::kFloor) {
    floor_ = header.floor();
    return;
  }
  const Topology& topology = context_.plan.topology();
  const int64_t before = std::ranges::min(clocks_);
  clocks_.at(topology.GroupOf(header.sender())) = header.clock();
  wire::Header news;
  news.set_floor(std::ranges::min(clocks_));
  for (int group = 0; group < topology.worker_groups && news.floor() > before; ++group) {
    Send(group * topology.group_size(), news);
  }
}

void Clocks::Send(int process, wire::Header header) {
  header.set_sender(context_.process);
  process == context_.process ? OnMessage(header) : context_.endpoint.Send(process, header);
}

}  // namespace lionet
