// NCCL_DEBUG and NCCL_DEBUG_FILE. With neither, Ringlet's log stays as it is.
#pragma once

#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <map>
#include <mutex>

#include "environment.hpp"
#include "ringlet/ringlet.h"

namespace ringlet::nccl {
namespace logging {

inline std::mutex reading;
inline bool has_been_read = false;
// Never closed, since another thread may be writing. Null while the log is Ringlet's.
inline std::atomic<std::FILE*> sink{nullptr};
inline std::atomic<int> sink_level{0};

inline std::string host_name() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  return {name.data(), std::strcspn(name.data(), ".")};
}

inline void write_line(const char* kind, const char* message) {
  std::fprintf(sink, "%s:%d NCCL %s %s\n", host_name().c_str(), getpid(), kind, message);
  std::fflush(sink);
}

inline void deliver(void* /*context*/, ringlet_log_level_t level, const char* message) {
  constexpr const char* kinds[] = {"", "WARN", "WARN", "INFO", "TRACE"};
  if (level <= sink_level) write_line(kinds[level], message);
}

inline std::FILE* open_sink(const std::string& pattern) {
  if (pattern.empty()) return stdout;
  std::string path;
  for (std::size_t i = 0; i < pattern.size(); ++i) {
    const std::string field = pattern.substr(i, 2);
    const bool expands = field == "%h" || field == "%p" || field == "%%";
    path += field == "%h"   ? host_name()
            : field == "%p" ? std::to_string(getpid())
                            : field.substr(0, 1);
    if (expands) ++i;
  }
  // Appending, so that ranks which name one file do not overwrite each other.
  if (std::FILE* file = std::fopen(path.c_str(), "ae")) return file;
  std::fprintf(stderr, "ringlet warning: cannot write NCCL_DEBUG_FILE, %s: %s\n", path.c_str(),
               std::strerror(errno));
  return stdout;
}

inline std::string dotted(int release) {
  return std::to_string(release / 10000) + "." + std::to_string(release / 100 % 100) + "." +
         std::to_string(release % 100);
}

inline void read_variables() {
  has_been_read = true;
  const std::string word = lower(variable("NCCL_DEBUG"));
  const std::string file = variable("NCCL_DEBUG_FILE");
  if (file.empty() && (word.empty() || !variable("RINGLET_LOG").empty())) return;
  const std::map<std::string, int> levels{{"none", 0},
                                          {"version", 0},
                                          {"", RINGLET_LOG_WARNING},
                                          {"warn", RINGLET_LOG_WARNING},
                                          {"warning", RINGLET_LOG_WARNING},
                                          {"abort", RINGLET_LOG_INFO},
                                          {"info", RINGLET_LOG_INFO},
                                          {"trace", RINGLET_LOG_DEBUG}};
  const auto level = levels.find(word);
  sink = open_sink(file);
  sink_level = level != levels.end() ? level->second : RINGLET_LOG_WARNING;
  if (level == levels.end()) {
    const std::string complaint =
        "NCCL_DEBUG is \"" + word + "\", which is none of VERSION, WARN, INFO and TRACE";
    write_line("WARN", complaint.c_str());
  }
  if (word != "none") {
    const std::string versions =
        dotted(version) + ", provided by Ringlet " + dotted(RINGLET_VERSION);
    write_line("version", versions.c_str());
  }
  ringlet_set_log_callback(deliver, nullptr,
                           static_cast<ringlet_log_level_t>(std::max(sink_level.load(), 1)));
}

}  // namespace logging

// Reads the variables, unless that has been done.
inline void start_log() {
  const std::lock_guard lock(logging::reading);
  if (!logging::has_been_read) logging::read_variables();
}

// Has the next start_log() read them again.
inline void reset_log() {
  const std::lock_guard lock(logging::reading);
  logging::has_been_read = false;
}

// Programs seldom print more than a result's name, which would not say which rank did what.
inline void log_error(const std::string& message) {
  start_log();
  if (logging::sink != nullptr)
    return logging::deliver(nullptr, RINGLET_LOG_ERROR, message.c_str());
  const std::string level = lower(variable("RINGLET_LOG"));
  if (level != "off" && level != "none")
    std::fprintf(stderr, "ringlet error: %s\n", message.c_str());
}

}  // namespace ringlet::nccl
