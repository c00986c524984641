#include "topology/limits.hpp"

#include <algorithm>
#include <fstream>
#include <limits>
#include <vector>

#include "base/mapping.hpp"
#include "base/text.hpp"

namespace ringlet::core {
namespace {

constexpr std::int64_t unlimited = std::numeric_limits<std::int64_t>::max();

// The group's folder and its ancestors'. A container often has its own group mounted at the top,
// so that only the last of them exists.
std::vector<std::string> group_folders(const std::string& root, const std::string& controller) {
  std::vector<std::string> folders;
  std::ifstream file(root + "/proc/self/cgroup");
  for (std::string line; std::getline(file, line);) {  // "ID:CONTROLLERS:PATH"
    const std::size_t first = line.find(':');
    const std::size_t second = line.find(':', first + 1);
    if (second == std::string::npos) continue;
    const std::vector<std::string> names = split_list(line.substr(first + 1, second - first - 1));
    const bool unified = names.empty();
    if (!unified && std::find(names.begin(), names.end(), controller) == names.end()) continue;
    const std::string mount = root + "/sys/fs/cgroup" + (unified ? "" : "/" + controller);
    for (std::string path = line.substr(second + 1); path.starts_with('/');) {
      folders.push_back(mount + path);
      path.erase(path.rfind('/'));
    }
    folders.push_back(mount);
  }
  return folders;
}

// The positive number that is a file's word at `position`, or 0.
std::int64_t read_number(const std::string& path, int position = 0) {
  std::ifstream file(path);
  std::string word;
  for (int i = 0; i <= position; ++i) {
    if (!(file >> word)) return 0;
  }
  return std::max<std::int64_t>(0, parse_integer(word).value_or(0));
}

}  // namespace

std::uint32_t processor_quota(const std::string& root) {
  std::int64_t least = unlimited;
  const auto limit = [&](std::int64_t quota, std::int64_t period) {
    if (quota > 0 && period > 0) least = std::min(least, quota / period);
  };
  for (const std::string& folder : group_folders(root, "cpu")) {
    limit(read_number(folder + "/cpu.max"), read_number(folder + "/cpu.max", 1));
    limit(read_number(folder + "/cpu.cfs_quota_us"), read_number(folder + "/cpu.cfs_period_us"));
  }
  return least == unlimited ? 0 : std::clamp<std::int64_t>(least, 1, 1 << 20);
}

std::uint64_t available_memory(const std::string& root) {
  // A group's usage is not subtracted: most of it is usually file cache, which gives way.
  std::int64_t least =
      read_memory_figure(root + "/proc/meminfo", "MemAvailable:").value_or(unlimited);
  for (const std::string& folder : group_folders(root, "memory")) {
    for (const char* name : {"/memory.max", "/memory.limit_in_bytes"}) {
      const std::int64_t limit = read_number(folder + name);
      if (limit > 0) least = std::min(least, limit);
    }
  }
  return least;
}

}  // namespace ringlet::core
