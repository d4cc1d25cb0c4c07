// The framework's side: takes time frames through a backend, and checks them against the CPU.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "backend.hpp"
#include "frame.hpp"

class Consumer {
 public:
  Consumer(const std::string& plugin, const std::vector<Frame*>& segments);

  /// Throws if a page's result differs from the CPU's.
  void process(const Frame& frame);

  std::string report() const;

 private:
  struct Workspace;

  void enqueue_sector(const Frame& frame, unsigned sector);
  void check(const Frame& frame);

  // The backend registers these vectors, so it is declared after them.
  std::vector<PageTask> tasks_;
  std::vector<Summary> summaries_;
  std::unique_ptr<Backend> backend_;
  Workspace* workspaces_ = nullptr;
  unsigned frames_ = 0;
  std::uint64_t hits_ = 0;
};
