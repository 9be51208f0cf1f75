#include "train/exchange/tensor_links.h"

#include <algorithm>
#include <cstdio>
#include <cstdlib>

#include "base/fail.h"
#include "train/exchange/communicator_links.h"
#include "train/exchange/continuations.h"

namespace lionet {
namespace {

// A worker's peers are the servers that it has, and a server's are the workers that have it.
std::set<int> Peers(const TrainingPlan& plan, int process) {
  const Topology& topology = plan.topology();
  std::set<int> owners;
  for (const Bucket& bucket : plan.buckets().all()) owners.insert(bucket.server);
  std::set<int> peers;
  for (const int worker : plan.ActiveWorkers()) {
    const int first = topology.ServerProcess(topology.ServerGroupOf(worker), 0);
    if (owners.contains(process - first)) peers.insert(worker);
    if (worker != process) continue;
    for (const int owner : owners) peers.insert(first + owner);
  }
  peers.erase(process);
  return peers;
}

}  // namespace

TensorLinks::TensorLinks(ProcessContext& context, const wire::Setup& setup, TensorReceiver receiver)
    : context_(context), receiver_(std::move(receiver)) {
  const TrainingPlan& plan = context.plan;
  if (plan.job().proto().cluster().exchange() == kNccl && plan.topology().workers > 1 &&
      plan.task() != Task::kTest) {
    communicator_ = std::make_unique<CommunicatorLinks>(context, receiver_);
    if (std::getenv("LIONET_NCCL_SHARE_GPU") != nullptr) return;  // Each counts as a host.
  }
  for (const int peer : Peers(plan, context.process)) {
    if (std::max(peer, context.process) < setup.addresses_size() &&
        setup.addresses(peer).host() == setup.addresses(context.process).host()) {
      neighbours_.insert(peer);
    }
  }
  if (!neighbours_.empty()) context.device.ShareMemory();
}

TensorLinks::~TensorLinks() = default;

void TensorLinks::Open() {
  wire::Header header;
  wire::SharedMemory& offer = *header.mutable_shared_memory();
  offer.set_device_kind(context_.device.backend().info().kind);
  std::vector<int> descriptors;
  for (const auto& [allocation, descriptor] : context_.device.shared_allocations()) {
    offer.add_sizes(allocation.size);
    descriptors.push_back(descriptor.get());
  }
  for (const int peer : neighbours_) {
    if (descriptors.empty() || !context_.endpoint.SendDescriptors(peer, descriptors)) continue;
    context_.endpoint.Send(peer, header);
    unanswered_.insert(peer);
  }
  if (communicator_) communicator_->Open();
  while (!unanswered_.empty()) context_.handle_messages(true);
}

void TensorLinks::Close() {
  if (communicator_) communicator_->Close();
  context_.device.backend().Finish();
  unanswered_.clear();
  readers_.clear();
  mapped_.clear();
  partial_.clear();
}

bool TensorLinks::MapPeer(int process, const wire::SharedMemory& offer) {
  Backend& backend = context_.device.backend();
  const std::vector<Descriptor> descriptors = context_.endpoint.TakeDescriptors(process);
  if (offer.device_kind() != backend.info().kind) return false;
  try {
    if (std::ssize(descriptors) != offer.sizes_size()) throw RunFailed("it was not handed over");
    std::vector<Allocation> mapped;
    mapped.reserve(descriptors.size());
    for (const Descriptor& descriptor : descriptors) {
      mapped.push_back(backend.Map(descriptor, offer.sizes(static_cast<int>(mapped.size()))));
    }
    return mapped_.try_emplace(process, std::move(mapped)).second;
  } catch (const Error& error) {
    if (std::exchange(has_warned_, true)) return false;
    fmt::print(stderr, "Warning: process {} cannot read the memory of process {}: {}. {}\n",
               context_.process, process, error.what(),
               communicator_ ? "NCCL carries their tensors"
                             : "Their tensors go through the host, which is slower");
    return false;
  }
}

std::optional<int> TensorLinks::AllocationOf(Buffer buffer) const {
  const std::vector<SharedAllocation>& shared = context_.device.shared_allocations();
  const auto found = std::ranges::find(shared, buffer.handle, [](const SharedAllocation& one) {
    return one.allocation.handle.get();
  });
  return found == shared.end() ? std::nullopt : std::optional<int>(found - shared.begin());
}

bool TensorLinks::Reaches(int process, Buffer buffer) const {
  return process == context_.process || (readers_.contains(process) && AllocationOf(buffer));
}

void TensorLinks::Send(const std::vector<int>& processes, int priority, wire::Header header,
                       Buffer from, bool bfloat16) {
  header.set_sender(context_.process);
  header.mutable_tensor()->set_bytes(from.size);
  header.mutable_tensor()->set_id(next_id_++);
  std::vector<int> near;
  std::vector<int> far;
  for (const int process : processes) {
    if (process == context_.process) continue;
    (!bfloat16 && Reaches(process, from) ? near : far).push_back(process);
  }
  if (!near.empty()) {
    wire::Header reference = header;
    reference.mutable_tensor()->set_allocation(AllocationOf(from).value());
    reference.mutable_tensor()->set_offset(from.offset);
    Tell(near, reference, true);
  }
  if (!far.empty() && communicator_) {
    context_.continuations.AfterWork([=, this] { communicator_->Send(far, header, from); });
  } else if (!far.empty()) {
    SendFrames(far, priority, header, from, bfloat16);
  }
  if (std::ranges::count(processes, context_.process) > 0) receiver_(header, {from.size, from});
}

// The CPU lends its memory to the frames. A GPU copies it to the host beside its later kernels.
void TensorLinks::SendFrames(const std::vector<int>& processes, int priority, wire::Header header,
                             Buffer from, bool bfloat16) {
  constexpr uint64_t kFrameBytes = kFrameFloats * sizeof(float);
  header.mutable_tensor()->set_bfloat16(bfloat16);
  for (uint64_t done = 0; done < from.size; done += kFrameBytes) {
    header.mutable_tensor()->set_offset(done);
    const std::shared_ptr<Readout> readout = context_.device.backend().StartDownload(
        from.View(done, std::min(kFrameBytes, from.size - done)));
    context_.continuations.AfterDownload(readout, [=, this] {
      const Frame frame = ToFrame(readout, bfloat16);
      for (const int process : processes) context_.outbox.Post(process, priority, header, frame);
    });
  }
}

void TensorLinks::Tell(const std::vector<int>& processes, wire::Header header, bool after_work) {
  header.set_sender(context_.process);
  std::vector<int> peers = processes;
  const bool tells_itself = std::erase(peers, context_.process) > 0;
  const auto send = [this, peers, header] {
    for (const int peer : peers) context_.endpoint.Send(peer, header);
  };
  after_work && !peers.empty() ? context_.continuations.AfterWork(send) : send();
  if (tells_itself) receiver_(header, {});
}

void TensorLinks::OnMessage(const Message& message) {
  const wire::Header& header = message.header;
  if (header.has_shared_memory()) {
    wire::Header answer;
    answer.set_mapped(MapPeer(header.sender(), header.shared_memory()));
    context_.endpoint.Send(header.sender(), answer);
  } else if (header.body_case() == wire::Header::kMapped) {
    if (unanswered_.erase(header.sender()) > 0 && header.mapped()) readers_.insert(header.sender());
  } else if (header.has_transfers() || header.body_case() == wire::Header::kCommunicatorId) {
    if (!communicator_) throw RunFailed("process {} speaks of NCCL", header.sender());
    communicator_->OnMessage(header);
  } else if (!header.has_tensor()) {
    receiver_(header, {});
  } else {
    header.tensor().has_allocation() ? OnReference(header) : OnFrame(message);
  }
}

void TensorLinks::OnReference(const wire::Header& header) {
  const wire::Tensor& tensor = header.tensor();
  const Buffer whole = mapped_.at(header.sender()).at(tensor.allocation()).buffer();
  if (tensor.offset() > whole.size || tensor.bytes() > whole.size - tensor.offset() ||
      tensor.offset() % kAlignment != 0) {
    throw RunFailed("process {} refers to memory that it does not share", header.sender());
  }
  receiver_(header, {tensor.bytes(), whole.View(tensor.offset(), tensor.bytes())});
}

// A tensor's frames come in order.
void TensorLinks::OnFrame(const Message& message) {
  context_.outbox.Acknowledge(message);
  const wire::Tensor& part = message.header.tensor();
  const auto entry = partial_.try_emplace({message.header.sender(), part.id()}).first;
  auto& [tensor, arrived] = entry->second;
  if (part.offset() != arrived || arrived >= part.bytes() || arrived % sizeof(float) != 0) {
    throw RunFailed("process {} sent a frame out of turn", message.header.sender());
  }
  tensor.bytes = part.bytes();
  tensor.frames[arrived] = message.frame;
  arrived += message.frame.bytes().size() * (part.bfloat16() ? 2 : 1);
  if (arrived >= tensor.bytes) receiver_(message.header, partial_.extract(entry).mapped().first);
}

bool TensorLinks::Poll() { return communicator_ && communicator_->Poll(); }

}  // namespace lionet
