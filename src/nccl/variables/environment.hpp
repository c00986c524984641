// Reads NCCL's variables, from the environment and from NCCL's files, as people type them.
//
// This folder serves both libnccl.so.2 and the PyTorch backend, which is compiled on the user's
// machine. So it is only headers, and needs only the standard library and Ringlet's C API.
#pragma once

#include <algorithm>
#include <cctype>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <mutex>
#include <optional>
#include <stdexcept>
#include <string>

namespace ringlet::nccl {

// The release of NCCL whose interface Ringlet offers.
inline constexpr int version = 23203;

// Without surrounding spaces and quotes.
inline std::string trimmed(const std::string& text) {
  constexpr const char* padding = " \t\r\n\"'";
  const std::size_t first = text.find_first_not_of(padding);
  if (first == std::string::npos) return "";
  return text.substr(first, text.find_last_not_of(padding) + 1 - first);
}

inline std::string from_environment(const char* name) {
  const char* value = std::getenv(name);
  return trimmed(value != nullptr ? value : "");
}

// Sets the NCCL_ variables of a file of NAME=VALUE lines, unless they are set already. They go into
// the environment, as in NCCL, because Ringlet's library looks there for NCCL_TOPO_FILE.
inline bool load_file(const std::string& path) {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    const std::size_t equals = line.find('=');
    const std::string name = trimmed(line.substr(0, equals));
    if (equals != std::string::npos && name.starts_with("NCCL_"))
      setenv(name.c_str(), trimmed(line.substr(equals + 1)).c_str(), 0);
  }
  return file.is_open();
}

inline void load_files() {
  const std::string chosen = from_environment("NCCL_CONF_FILE");
  if (chosen.empty()) {
    load_file(from_environment("HOME") + "/.nccl.conf");
  } else if (!load_file(chosen)) {
    std::fprintf(stderr, "ringlet warning: cannot read NCCL_CONF_FILE, %s\n", chosen.c_str());
  }
  load_file("/etc/nccl.conf");
}

// "" if it is unset.
inline std::string variable(const char* name) {
  static std::once_flag loaded;
  std::call_once(loaded, load_files);
  return from_environment(name);
}

inline std::string lower(std::string text) {
  std::ranges::transform(text, text.begin(), [](unsigned char c) { return std::tolower(c); });
  return text;
}

// In decimal, or after 0x in hexadecimal. Nothing if it is unset.
inline std::optional<long> integer(const char* name) {
  const std::string text = variable(name);
  if (text.empty()) return std::nullopt;
  char* end = nullptr;
  const long number = std::strtol(text.c_str(), &end, 0);
  if (*end == '\0') return number;
  throw std::invalid_argument(name + (" is \"" + text) + "\", but must be a whole number");
}

inline bool is_on(const char* name, bool otherwise = false) {
  const std::string word = lower(variable(name));
  if (word.empty()) return otherwise;
  if (word == "1" || word == "true" || word == "on" || word == "yes") return true;
  if (word == "0" || word == "false" || word == "off" || word == "no") return false;
  throw std::invalid_argument(name + (" is \"" + variable(name)) + "\", but must be 1 or 0");
}

}  // namespace ringlet::nccl
