// The folder through which an elastic job's newcomers find it: RINGLET_JOB_DIR.
//
// ringlet/torch/_elastic/folder.py writes it. The launcher needs only its file "job", which exists
// once the job has started, and on which each member holds a read lock.
#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>

#include "base/descriptor.hpp"
#include "base/error.hpp"
#include "base/settings.hpp"

namespace ringlet::cli {

inline constexpr const char* job_folder_variable = "RINGLET_JOB_DIR";

class JobFolder {
 public:
  // The one that the environment names, or else a temporary one.
  JobFolder() : path_(core::environment_variable(job_folder_variable).value_or("")) {
    if (!path_.empty()) return;
    path_ = core::environment_variable("TMPDIR").value_or("/tmp") + "/ringlet-job-XXXXXX";
    if (mkdtemp(path_.data()) == nullptr) core::fail_system("make the folder " + path_);
    is_temporary_ = true;
  }
  JobFolder(const JobFolder&) = delete;
  ~JobFolder() {
    std::error_code ignored;
    if (is_temporary_) std::filesystem::remove_all(path_, ignored);
  }

  const std::string& path() const { return path_; }

  bool job_has_started() const { return access(job_file().c_str(), F_OK) == 0; }

  // Where the file system has no locks, a job that has started counts as running.
  bool job_is_running() const {
    const core::Descriptor file(open(job_file().c_str(), O_RDWR | O_CLOEXEC));
    if (!file) return false;
    struct flock lock {};
    lock.l_type = F_WRLCK;
    return fcntl(file.get(), F_GETLK, &lock) != 0 || lock.l_type == F_RDLCK;
  }

 private:
  std::string job_file() const { return path_ + "/job"; }

  std::string path_;
  bool is_temporary_ = false;
};

}  // namespace ringlet::cli
