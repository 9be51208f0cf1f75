#include "train/exchange/communicator_links.h"

#include "base/fail.h"
#include "comm/network.h"

namespace lionet {
namespace {

// A peer's death breaks the communicator too. This is the driver's time to name that cause instead.
constexpr double kFailureGraceSeconds = 3;

// That of the process's own links between hosts, which follow the site's `network_interface`.
std::string InterfaceFor(const wire::Address& own) {
  const std::string& url = own.curve();  // tcp://ADDRESS:PORT
  const size_t first = url.rfind('/') + 1;
  return InterfaceWith(url.empty() ? "127.0.0.1" : url.substr(first, url.rfind(':') - first));
}

}  // namespace

CommunicatorLinks::CommunicatorLinks(ProcessContext& context, const TensorReceiver& receiver)
    : context_(context), receiver_(receiver) {
  Backend& backend = context.device.backend();
  if (backend.info().kind != "cuda") backend.NewCommunicatorId("");  // So as to be refused now.
}

void CommunicatorLinks::Open() {
  Backend& backend = context_.device.backend();
  const std::string interface = InterfaceFor(context_.endpoint.address(context_.process));
  const int members = context_.plan.topology().processes();
  if (context_.process == 0) {
    wire::Header header;
    header.set_communicator_id(id_.emplace(backend.NewCommunicatorId(interface)));
    for (int member = 1; member < members; ++member) context_.endpoint.Send(member, header);
  }
  while (!id_) context_.handle_messages(true);
  communicator_ = backend.JoinCommunicator(*id_, context_.process, members, interface);
  for (joining_ = true; joining_;) context_.handle_messages(true);
}

void CommunicatorLinks::Close() {
  communicator_.reset();
  id_.reset();
  failure_.reset();
  joining_ = batch_in_hand_ = false;
  unsent_.clear();
  reported_.Clear();
  batches_.clear();
  arriving_.clear();
}

void CommunicatorLinks::Post(int process, const wire::Transfers& transfers) {
  wire::Header header;
  *header.mutable_transfers() = transfers;
  process == context_.process ? OnMessage(header) : context_.endpoint.Send(process, header);
}

void CommunicatorLinks::Send(const std::vector<int>& processes, const wire::Header& header,
                             Buffer from) {
  wire::Transfers report;
  for (const int process : processes) {
    wire::Transfers::Transfer& transfer = *report.add_transfers();
    transfer.set_from(context_.process);
    transfer.set_to(process);
    *transfer.mutable_header() = header;
    unsent_[{header.tensor().id(), process}] = from;
  }
  Post(0, report);
}

void CommunicatorLinks::OnMessage(const wire::Header& header) {
  if (!header.has_transfers()) {
    id_ = header.communicator_id();
  } else if (header.transfers().is_batch()) {
    batches_.push_back(header.transfers());
  } else {
    reported_.MergeFrom(header.transfers());
  }
}

void CommunicatorLinks::DealBatch() {
  std::map<int, wire::Transfers> parts;
  for (const wire::Transfers::Transfer& transfer : reported_.transfers()) {
    for (const int end : {transfer.from(), transfer.to()}) *parts[end].add_transfers() = transfer;
  }
  reported_.Clear();
  for (auto& [member, part] : parts) {
    part.set_is_batch(true);
    Post(member, part);
  }
}

ReceivedTensor CommunicatorLinks::TakeLanding(uint64_t bytes) {
  auto landing = std::ranges::find_if(landings_, [&](const Landing& old) {
    return old.buffer.size == bytes && old.released && (!*old.released || (*old.released)->ready());
  });
  if (landing == landings_.end()) {
    landing = landings_.insert(landing, {context_.device.Allocate(bytes)});
    context_.device.backend().Finish();  // It is being zeroed.
  }
  landing->released.reset();
  return {bytes, landing->buffer, landing->holder};
}

void CommunicatorLinks::StartBatch(const wire::Transfers& batch) {
  std::vector<Communicator::Transfer> transfers;
  for (const wire::Transfers::Transfer& transfer : batch.transfers()) {
    const wire::Header& header = transfer.header();
    if (!IsSound(header)) throw RunFailed("process {} sent a malformed header", transfer.from());
    if (transfer.from() == context_.process) {
      const std::pair key(header.tensor().id(), transfer.to());
      transfers.push_back({transfer.to(), true, unsent_.at(key)});
      unsent_.erase(key);
    } else {
      arriving_.emplace_back(header, TakeLanding(header.tensor().bytes()));
      transfers.push_back({transfer.from(), false, arriving_.back().second.memory.value()});
    }
  }
  communicator_->Start(transfers);
  batch_in_hand_ = true;
}

bool CommunicatorLinks::IsIdle() {
  if (failure_ && failure_->second.seconds() > kFailureGraceSeconds) throw Error(failure_->first);
  try {
    return !failure_ && communicator_->Idle();
  } catch (const Error& error) {
    if (error.kind() == Error::Kind::kBadInput) throw;
    failure_.emplace(error, Stopwatch());
    return false;
  }
}

bool CommunicatorLinks::Poll() {
  if (!communicator_) return false;
  DealBatch();
  if (!joining_ && !batch_in_hand_ && batches_.empty()) return false;
  if (!IsIdle()) return true;
  joining_ = batch_in_hand_ = false;
  for (const auto& [header, tensor] : std::exchange(arriving_, {})) receiver_(header, tensor);
  for (Landing& landing : landings_) {
    if (landing.released || landing.holder.use_count() > 1) continue;
    landing.released = context_.device.backend().Mark();
  }
  if (!batches_.empty()) {
    StartBatch(batches_.front());
    batches_.pop_front();
  }
  return true;
}

}  // namespace lionet
