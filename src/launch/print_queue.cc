#include "launch/print_queue.h"

#include <poll.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <condition_variable>
#include <csignal>
#include <deque>
#include <mutex>
#include <string_view>
#include <system_error>
#include <thread>
#include <utility>

#include "base/stopwatch.h"

namespace lionet {
namespace {

constexpr std::chrono::milliseconds kMoment(50);

// How many of the bytes are done with. After an error, such as a closed pipe, that is all of them.
size_t WriteSome(int descriptor, std::string_view bytes) {
  const ssize_t written = write(descriptor, bytes.data(), std::min<size_t>(bytes.size(), PIPE_BUF));
  if (written >= 0) return written;
  if (errno != EAGAIN && errno != EINTR) return bytes.size();
  pollfd room{descriptor, POLLOUT, 0};
  poll(&room, 1, -1);
  return 0;
}

}  // namespace

struct PrintQueue::State {
  // The thread lives only while there is text.
  void WriteAll() {
    std::unique_lock lock(mutex);
    while (!texts.empty()) {
      std::string text = std::move(texts.front());
      texts.pop_front();
      bytes -= text.size();
      if (std::exchange(dropped, false)) {
        text.insert(0, "Some lines are left out here, as nobody read them in time\n");
      }
      for (std::string_view rest = text; !rest.empty(); since_progress = {}) {
        lock.unlock();
        rest.remove_prefix(WriteSome(descriptor, rest));
        lock.lock();
      }
    }
    writing = false;
    idle.notify_all();
  }

  bool WaitAMoment(std::unique_lock<std::mutex>& lock) {
    return idle.wait_for(lock, kMoment, [this] { return !writing; });
  }

  int descriptor = -1;
  size_t most_bytes = 0;
  std::mutex mutex;
  std::condition_variable idle;
  std::deque<std::string> texts;
  size_t bytes = 0;
  bool dropped = false;
  bool writing = false;
  Stopwatch since_progress;
};

PrintQueue::PrintQueue(int descriptor, size_t most_bytes) : state_(std::make_shared<State>()) {
  state_->descriptor = descriptor;
  state_->most_bytes = most_bytes;
}

void PrintQueue::Add(std::string text) {
  if (text.empty()) return;
  State& state = *state_;
  std::unique_lock lock(state.mutex);
  for (; !state.texts.empty() && state.bytes + text.size() > state.most_bytes;
       state.texts.pop_front()) {
    state.bytes -= state.texts.front().size();
    state.dropped = true;
  }
  state.bytes += text.size();
  state.texts.push_back(std::move(text));
  if (state.writing) return;
  state.writing = true;
  state.since_progress = {};
  try {
    std::thread([shared = state_] {
      sigset_t all;
      sigfillset(&all);
      pthread_sigmask(SIG_SETMASK, &all, nullptr);  // SIGPIPE above all.
      shared->WriteAll();
    }).detach();
  } catch (const std::system_error&) {  // The text may be the very news that threads have run out.
    lock.unlock();
    return state.WriteAll();
  }
  state.WaitAMoment(lock);
}

bool PrintQueue::empty() const {
  const std::lock_guard lock(state_->mutex);
  return !state_->writing;
}

// A full pipe takes more only when a whole page of it has been read, so a slow reader shows sooner
// in the count of unread bytes.
void PrintQueue::Flush(double patience_seconds) {
  State& state = *state_;
  const auto count_unread = [&] {
    int bytes = 0;
    ioctl(state.descriptor, FIONREAD, &bytes);
    return bytes;
  };
  std::unique_lock lock(state.mutex);
  for (int unread = count_unread(); !state.WaitAMoment(lock);) {
    if (const int now = count_unread(); std::exchange(unread, now) != now) {
      state.since_progress = {};
    }
    if (state.since_progress.seconds() > patience_seconds) return;
  }
}

}  // namespace lionet
