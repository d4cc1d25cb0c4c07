// A producer process fills shared-memory segments with time frames, and two consumer processes
// take turns to reconstruct them, each through a backend that it loads.
//
// Usage: time_frame [BACKEND.so]
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <random>
#include <system_error>

#include "consumer.hpp"

namespace {

// With three segments and two consumers, each consumer sees each segment refilled.
constexpr unsigned segment_count = 3;
constexpr unsigned consumer_count = 2;
constexpr unsigned frame_count = 12;

void check_system(bool succeeded, const char* action) {
  if (!succeeded) throw std::system_error(errno, std::generic_category(), action);
}

Frame* make_segment() {
  const std::string name = "/vkferry-time-frame-" + std::to_string(getpid());
  const int fd = shm_open(name.c_str(), O_RDWR | O_CREAT | O_EXCL, 0600);
  check_system(fd >= 0, "cannot make a shared-memory segment");
  shm_unlink(name.c_str());  // The consumers inherit the mapping, and nothing outlives the run.
  errno = posix_fallocate(fd, 0, sizeof(Frame));
  check_system(errno == 0, "cannot reserve a segment in /dev/shm");
  void* segment = mmap(nullptr, sizeof(Frame), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
  check_system(segment != MAP_FAILED, "cannot map a shared-memory segment");
  close(fd);
  return static_cast<Frame*>(segment);
}

void fill(Frame& frame, unsigned number) {
  std::minstd_rand random(number + 1);
  for (unsigned page = 0; page < page_count; ++page) {
    frame.sample_counts[page] = random() % (page_capacity + 1);
    std::generate_n(frame.pages[page], frame.sample_counts[page], [&] { return random() % 1024; });
  }
}

// A segment's index goes to a consumer when it is full, and comes back when it is free again.
bool send_segment(int channel, unsigned segment) {
  return send(channel, &segment, sizeof segment, MSG_NOSIGNAL) == sizeof segment;
}

bool receive_segment(int channel, unsigned& segment) {
  return recv(channel, &segment, sizeof segment, 0) == sizeof segment;
}

void consume(unsigned id, int channel, const std::string& plugin,
             const std::vector<Frame*>& segments) {
  Consumer consumer(plugin, segments);
  for (unsigned segment = 0; receive_segment(channel, segment);) {
    consumer.process(*segments.at(segment));
    send_segment(channel, segment);
  }
  std::printf("consumer %u: %s\n", id, consumer.report().c_str());
}

/// False if a consumer has gone away.
bool produce(const std::vector<int>& channels, const std::vector<Frame*>& segments) {
  for (unsigned number = 0; number < frame_count + segment_count; ++number) {
    unsigned segment = number;
    if (number >= segment_count &&
        !receive_segment(channels[(number - segment_count) % consumer_count], segment)) {
      return false;
    }
    if (number >= frame_count) continue;
    fill(*segments.at(segment), number);
    if (!send_segment(channels[number % consumer_count], segment)) return false;
  }
  return true;
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc > 2 || (argc == 2 && argv[1][0] == '-')) {
    std::fprintf(stderr, "usage: %s [BACKEND.so]\n", argv[0]);
    return 2;
  }
  const std::filesystem::path plugin =
      argc == 2 ? std::filesystem::absolute(argv[1])
                : std::filesystem::read_symlink("/proc/self/exe").replace_filename(DEFAULT_BACKEND);
  std::vector<Frame*> segments(segment_count);
  std::generate(segments.begin(), segments.end(), make_segment);

  // Fork first: the child of a process that has used Vulkan cannot use it.
  std::vector<int> channels;
  for (unsigned id = 0; id < consumer_count; ++id) {
    int ends[2];
    check_system(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends) == 0, "cannot make a channel");
    channels.push_back(ends[0]);
    const pid_t child = fork();
    check_system(child >= 0, "cannot start a consumer");
    if (child == 0) {
      std::for_each(channels.begin(), channels.end(), close);
      consume(id, ends[1], plugin, segments);
      return 0;
    }
    close(ends[1]);
  }

  bool succeeded = produce(channels, segments);
  std::for_each(channels.begin(), channels.end(), close);
  for (int status = 0; wait(&status) > 0;) {
    if (WIFSIGNALED(status))
      std::fprintf(stderr, "error: a consumer got signal %d\n", WTERMSIG(status));
    succeeded = succeeded && status == 0;
  }
  if (succeeded) std::printf("producer: %u frames of %u pages\n", frame_count, page_count);
  return succeeded ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
