// Ringlet for C++20: owning types, exceptions, and buffers that know their type and length. It is
// header-only and adds no rule of its own; ringlet.h says what each call does.
#pragma once

#include <span>
#include <string>
#include <utility>

#include "ringlet/memory.hpp"

namespace ringlet {

class Request {
 public:
  // Does nothing if there is no call. Throws the call's error.
  void wait() const {
    if (handle_) check(ringlet_request_wait(handle_.get()));
  }
  // Whether the call is complete within `seconds`. Throws the call's error.
  bool test(double seconds = 0) const {
    int done = 1;
    if (handle_) check(ringlet_request_test(handle_.get(), seconds, &done));
    return done != 0;
  }

  // Null if there is no call.
  ringlet_request_t get() const { return handle_.get(); }

  // Calls `start` with a place for a new handle if there is a request, and with null if not.
  template <typename Start>
  static void fill(Request* request, Start start) {
    ringlet_request_t handle = nullptr;
    check(start(request != nullptr ? &handle : nullptr));
    if (request != nullptr) request->handle_.reset(handle);
  }

 private:
  Owned<ringlet_request, ringlet_request_free> handle_;
};

// Gives each request's context once that request is complete.
class CompletionQueue {
 public:
  CompletionQueue() {
    ringlet_queue_t handle = nullptr;
    check(ringlet_queue_create(&handle));
    handle_.reset(handle);
  }

  int descriptor() const { return ringlet_queue_descriptor(handle_.get()); }
  void add(const Request& request, void* context) const {
    check(ringlet_queue_add(handle_.get(), request.get(), context));
  }
  // Gives the part of `contexts` that it has filled, which is empty if `seconds` ran out.
  std::span<void*> take(std::span<void*> contexts, double seconds = 0) const {
    int count = 0;
    check(ringlet_queue_take(handle_.get(), seconds, contexts.data(),
                             static_cast<int>(contexts.size()), &count));
    return contexts.first(static_cast<std::size_t>(count));
  }

 private:
  Owned<ringlet_queue, ringlet_queue_destroy> handle_;
};

struct Options {
  Request* request = nullptr;  // makes the call asynchronous
  void* stream = nullptr;
  const char* label = nullptr;
  std::int64_t tag = 0;
  double timeout = 0;
  double scale = 1;
  ringlet_memory_t memory = RINGLET_MEMORY_AUTO;
  std::uint64_t flags = 0;
  const void* device_scale = nullptr;
  ringlet_wire_t wire = RINGLET_WIRE_DEFAULT;
  float* residual = nullptr;
};

// The calls that `calls` makes start together, when it returns. They also start if it throws
// anything but a refusal of Ringlet's, because other ranks may be waiting for them.
template <typename Calls>
void group(Calls calls, Request* request = nullptr) {
  check(ringlet_group_start());
  try {
    calls();
  } catch (...) {
    ringlet_group_end(nullptr);
    throw;
  }
  Request::fill(request, ringlet_group_end);
}

// The blocks of an uneven call's buffer, in elements. Empty offsets pack them in rank order.
struct Blocks {
  std::span<const std::size_t> counts;
  std::span<const std::size_t> offsets = {};
};

inline ringlet_id_t create_id(const ringlet_config_t* config = nullptr) {
  ringlet_id_t id;
  check(ringlet_id_create(config, &id));
  return id;
}

class Communicator {
 public:
  using Config = const ringlet_config_t*;

  Communicator() = default;
  // Takes ownership.
  explicit Communicator(ringlet_comm_t handle) : handle_(handle) {}
  Communicator(const ringlet_id_t& id, int rank, int size, Config config = nullptr)
      : Communicator(make(ringlet_comm_init, &id, rank, size, config)) {}
  Communicator(const ringlet_store_t& store, int rank, int size, Config config = nullptr)
      : Communicator(make(ringlet_comm_init_store, &store, rank, size, config)) {}
  static Communicator from_environment(Config config = nullptr) {
    return make(ringlet_comm_init_env, config);
  }
  static Communicator at(const char* root, int rank, int size, Config config = nullptr) {
    return make(ringlet_comm_init_at, root, rank, size, config);
  }
  static Communicator alone(Config config = nullptr) {
    return make(ringlet_comm_init_alone, config);
  }
  // Empty for RINGLET_NO_COLOR.
  Communicator split(int color, int key = 0, Config config = nullptr) const {
    return make(ringlet_comm_split, get(), color, key, config);
  }
  Communicator shrink(std::span<const int> excluded, Config config = nullptr) const {
    return make(ringlet_comm_shrink, get(), excluded.data(), static_cast<int>(excluded.size()),
                config);
  }
  Communicator grow(const ringlet_id_t* id, int new_size, Config config = nullptr) const {
    return make(ringlet_comm_grow, get(), id, new_size, config);
  }

  ringlet_comm_t get() const { return handle_.get(); }
  explicit operator bool() const { return get() != nullptr; }
  int rank() const { return ringlet_comm_rank(get()); }
  int size() const { return ringlet_comm_size(get()); }
  void abort(const char* reason = nullptr) const { check(ringlet_comm_abort(get(), reason)); }
  void throw_if_failed() const { check(ringlet_comm_check(get())); }
  // Whether no call is pending within `seconds`.
  bool drain(double seconds) const {
    int done = 0;
    check(ringlet_comm_drain(get(), seconds, &done));
    return done != 0;
  }

  void register_memory(void* memory, std::size_t bytes) const {
    check(ringlet_comm_register(get(), memory, bytes));
  }
  void deregister_memory(void* memory) const { check(ringlet_comm_deregister(get(), memory)); }
  void offer_memory(void* memory, std::size_t bytes) const {
    check(ringlet_comm_offer(get(), memory, bytes));
  }
  void withdraw_memory(void* memory) const { check(ringlet_comm_withdraw(get(), memory)); }

  // A buffer that only the root uses may be {} elsewhere.

  void all_reduce(Input input, Output output, ringlet_op_t op = RINGLET_SUM,
                  const Options& options = {}) const {
    output.require("output", input.type, input.count);
    call(options, ringlet_all_reduce, input.data, output.data, input.count, input.type, op);
  }
  void all_reduce(Output buffer, ringlet_op_t op = RINGLET_SUM, const Options& options = {}) const {
    all_reduce(buffer, buffer, op, options);
  }
  void reduce(Input input, Output output, ringlet_op_t op, int root,
              const Options& options = {}) const {
    if (root == rank()) output.require("output", input.type, input.count);
    call(options, ringlet_reduce, input.data, output.data, input.count, input.type, op, root);
  }
  void broadcast(Input input, Output output, int root, const Options& options = {}) const {
    if (root == rank()) input.require("input", output.type, output.count);
    call(options, ringlet_broadcast, input.data, output.data, output.count, output.type, root);
  }
  void broadcast(Output buffer, int root, const Options& options = {}) const {
    broadcast(buffer, buffer, root, options);
  }
  void gather(Input input, Output output, int root, const Options& options = {}) const {
    if (root == rank()) output.require("output", input.type, input.count * size());
    call(options, ringlet_gather, input.data, output.data, input.count, input.type, root);
  }
  void scatter(Input input, Output output, int root, const Options& options = {}) const {
    if (root == rank()) input.require("input", output.type, output.count * size());
    call(options, ringlet_scatter, input.data, output.data, output.count, output.type, root);
  }
  void all_gather(Input input, Output output, const Options& options = {}) const {
    output.require("output", input.type, input.count * size());
    call(options, ringlet_all_gather, input.data, output.data, input.count, input.type);
  }
  void reduce_scatter(Input input, Output output, ringlet_op_t op = RINGLET_SUM,
                      const Options& options = {}) const {
    input.require("input", output.type, output.count * size());
    call(options, ringlet_reduce_scatter, input.data, output.data, output.count, output.type, op);
  }
  void all_to_all(Input input, Output output, const Options& options = {}) const {
    const std::size_t count = input.count / size();
    input.require("input", input.type, count * size());
    output.require("output", input.type, input.count);
    call(options, ringlet_all_to_all, input.data, output.data, count, input.type);
  }

  void gatherv(Input input, Output output, Blocks blocks, int root,
               const Options& options = {}) const {
    if (root == rank()) require_blocks("output", output, input.type, blocks);
    call(options, ringlet_gatherv, input.data, input.count, output.data, blocks.counts.data(),
         offsets(blocks), input.type, root);
  }
  void scatterv(Input input, Blocks blocks, Output output, int root,
                const Options& options = {}) const {
    if (root == rank()) require_blocks("input", input, output.type, blocks);
    call(options, ringlet_scatterv, input.data, blocks.counts.data(), offsets(blocks), output.data,
         output.count, output.type, root);
  }
  void all_gatherv(Input input, Output output, Blocks blocks, const Options& options = {}) const {
    require_blocks("output", output, input.type, blocks);
    input.require("input", input.type, blocks.counts[rank()]);
    call(options, ringlet_all_gatherv, input.data, output.data, blocks.counts.data(),
         offsets(blocks), input.type);
  }
  void reduce_scatterv(Input input, Blocks blocks, Output output, ringlet_op_t op = RINGLET_SUM,
                       const Options& options = {}) const {
    require_blocks("input", input, output.type, blocks);
    output.require("output", output.type, blocks.counts[rank()]);
    call(options, ringlet_reduce_scatterv, input.data, blocks.counts.data(), offsets(blocks),
         output.data, output.type, op);
  }
  void all_to_allv(Input input, Blocks from, Output output, Blocks to,
                   const Options& options = {}) const {
    require_blocks("input", input, input.type, from);
    require_blocks("output", output, input.type, to);
    call(options, ringlet_all_to_allv, input.data, from.counts.data(), offsets(from), output.data,
         to.counts.data(), offsets(to), input.type);
  }

  void barrier(const Options& options = {}) const { call(options, ringlet_barrier); }
  void send(Input input, int peer, const Options& options = {}) const {
    call(options, ringlet_send, input.data, input.count, input.type, peer);
  }
  void recv(Output output, int peer, const Options& options = {},
            ringlet_status_t* status = nullptr) const {
    call(options, ringlet_recv, output.data, output.count, output.type, peer, status);
  }

 private:
  template <typename Function, typename... Arguments>
  static Communicator make(Function function, Arguments... arguments) {
    ringlet_comm_t handle = nullptr;
    check(function(arguments..., &handle));
    return Communicator(handle);
  }

  template <typename Function, typename... Arguments>
  void call(const Options& options, Function function, Arguments... arguments) const {
    ringlet_options_t plain = RINGLET_OPTIONS_INIT;
    plain.stream = options.stream;
    plain.label = options.label;
    plain.tag = options.tag;
    plain.timeout = options.timeout;
    plain.scale = options.scale;
    plain.memory = options.memory;
    plain.flags = options.flags;
    plain.device_scale = options.device_scale;
    plain.wire = options.wire;
    plain.residual = options.residual;
    Request::fill(options.request, [&](ringlet_request_t* request) {
      return function(get(), arguments..., &plain, request);
    });
  }

  static const std::size_t* offsets(Blocks blocks) {
    return blocks.offsets.empty() ? nullptr : blocks.offsets.data();
  }

  void require_blocks(const std::string& name, Input buffer, ringlet_type_t type,
                      Blocks blocks) const {
    buffer.require(name.c_str(), type, buffer.count);
    Input(blocks.counts).require("counts", type_of<std::size_t>, size());
    if (!blocks.offsets.empty())
      Input(blocks.offsets).require("offsets", type_of<std::size_t>, size());
    std::size_t next = 0;
    for (std::size_t i = 0; i < blocks.counts.size(); ++i) {
      const std::size_t count = blocks.counts[i];
      const std::size_t offset = blocks.offsets.empty() ? next : blocks.offsets[i];
      if (count > 0 && (offset > buffer.count || count > buffer.count - offset)) {
        throw Error(RINGLET_ERROR_INVALID_ARGUMENT, "block " + std::to_string(i) +
                                                        " lies outside the " + name + "'s " +
                                                        std::to_string(buffer.count) + " elements");
      }
      next += count;
    }
  }

  Owned<ringlet_comm, ringlet_comm_destroy> handle_;
};

}  // namespace ringlet
