// Makes a communicator from a c10d store, or from the ranks that are left of another.
#pragma once

#include <chrono>
#include <cstring>
#include <memory>
#include <string>
#include <torch/csrc/distributed/c10d/Store.hpp>
#include <vector>

#include "aliases.hpp"

namespace ringlet::pytorch {

// Shared with every call in progress, so that closing a group pulls nothing from under a thread.
using Communicator = std::shared_ptr<ringlet_comm>;

inline Communicator own(ringlet_comm_t handle) { return {handle, &ringlet_comm_destroy}; }

// The error that has stuck to the communicator, if any.
inline std::exception_ptr failure_of(const Communicator& communicator) {
  try {
    check(ringlet_comm_check(communicator.get()));
    return nullptr;
  } catch (const c10::Error&) {
    return std::current_exception();
  }
}

// A c10d store as a ringlet_store_t's context. Exceptions must not cross the C API.
class StoreAdapter {
 public:
  explicit StoreAdapter(c10d::Store& store) : store_(store) {}

  ringlet_store_t callbacks() { return {sizeof(ringlet_store_t), this, &set, &get}; }

  // What the store adds to the error of a set-up that has just failed.
  std::string explanation(ringlet_result_t result) const {
    if (!failure_.empty()) return " (the store said: " + failure_ + ")";
    const int* ranks = nullptr;
    const int count = ringlet_last_error_ranks(&ranks);
    const bool lacks_rank_0 = (result == RINGLET_ERROR_PEER || result == RINGLET_ERROR_TIMEOUT) &&
                              (count == 0 || (count == 1 && ranks[0] == 0));
    if (!has_read_ || !lacks_rank_0) return "";
    return " (rank 0's address came from the store. If an earlier job was killed and left that "
           "store, as it may a file:// store, the address is stale: delete the store)";
  }

  // The key holds the job's secret, and a retry must not find the id of a failed attempt.
  void remove_written_key() noexcept {
    try {
      if (!written_key_.empty()) store_.deleteKey(written_key_);
    } catch (const std::exception&) {
      // Not every store can delete. A set-up that succeeded has moved on to a new key anyway.
    }
  }

 private:
  template <typename Action>
  int attempt(const Action& action) noexcept {
    try {
      action();
      return 0;
    } catch (const c10::Error& error) {
      failure_ = error.what_without_backtrace();
    } catch (const std::exception& error) {
      failure_ = error.what();
    }
    return -1;
  }

  static int set(void* context, const char* key, const void* value, size_t size) {
    auto& self = *static_cast<StoreAdapter*>(context);
    return self.attempt([&] {
      const auto* bytes = static_cast<const uint8_t*>(value);
      self.store_.set(key, std::vector<uint8_t>(bytes, bytes + size));
      self.written_key_ = key;
    });
  }

  static int get(void* context, const char* key, void* value, size_t size, double timeout) {
    auto& self = *static_cast<StoreAdapter*>(context);
    return self.attempt([&] {
      // Rounded up, since a store reads 0 as no limit.
      self.store_.wait({key}, std::chrono::milliseconds(static_cast<int64_t>(timeout * 1000) + 1));
      const std::vector<uint8_t> bytes = self.store_.get(key);
      if (bytes.size() != size) throw std::length_error("the value has the wrong length");
      std::memcpy(value, bytes.data(), size);
      self.has_read_ = true;
    });
  }

  c10d::Store& store_;
  std::string written_key_;
  bool has_read_ = false;
  std::string failure_;
};

// A store may outlive many groups of one name, and each needs a fresh key. So the store counts the
// set-ups that succeeded. Counting attempts would put ranks out of step when one of them misses an
// attempt, or when the number of ranks changes.
inline Communicator set_up(c10d::Store& store, int rank, int size, const std::string& group_name,
                           double timeout, const Aliases& aliases) {
  const nccl::Assignments settings = aliases.settings();
  const std::string generation_key = "ringlet/generation";
  const int64_t generation = store.add(generation_key, 0);
  const std::string name =
      "group " + group_name + (generation == 0 ? "" : "." + std::to_string(generation));
  const nccl::RingletConfig config(name, settings, timeout);

  StoreAdapter adapter(store);
  const ringlet_store_t callbacks = adapter.callbacks();
  ringlet_comm_t handle = nullptr;
  const ringlet_result_t result = ringlet_comm_init_store(&callbacks, rank, size, config, &handle);
  adapter.remove_written_key();
  check(result, adapter.explanation(result).c_str());
  Communicator communicator = own(handle);

  // All ranks have read the count by now, and the barrier keeps them from reading it again early.
  if (rank == 0) store.add(generation_key, 1);
  check(ringlet_barrier(handle, nullptr, nullptr));
  return communicator;
}

// It needs no store, whose server may have died with a rank.
inline Communicator set_up_without(const Communicator& parent, const std::vector<int>& excluded,
                                   double timeout) {
  ringlet_config_t config = RINGLET_CONFIG_INIT;
  config.timeout = timeout;
  config.name = "shrunk group";
  ringlet_comm_t handle = nullptr;
  check(ringlet_comm_shrink(parent.get(), excluded.data(), static_cast<int>(excluded.size()),
                            &config, &handle));
  return own(handle);
}

}  // namespace ringlet::pytorch
