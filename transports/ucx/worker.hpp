// UCP's objects, each with an owner. A link has a worker to itself, so links share no lock, each
// has its own descriptor to sleep on, and one can be torn down without the others or its peer.
#pragma once

#include <ucp/api/ucp.h>

#include <memory>
#include <span>
#include <string>
#include <vector>

namespace ringlet::core::ucx {

class Context {
 public:
  Context();

  ucp_context_h get() const { return context_.get(); }
  // Whether it has more than TCP and shared memory.
  bool reaches_fabric() const;

 private:
  void start(bool shared_memory);
  std::vector<std::string> transports() const;

  std::unique_ptr<ucp_context, decltype(&ucp_cleanup)> context_{nullptr, ucp_cleanup};
};

// An operation that UCP has begun. It must go before its worker.
class Request {
 public:
  Request() = default;
  explicit Request(ucs_status_ptr_t result);

  // UCS_INPROGRESS until it has ended.
  ucs_status_t status() const {
    return pending_ ? ucp_request_check_status(pending_.get()) : status_;
  }
  bool done() const { return status() == UCS_OK; }
  bool failed() const { return !done() && status() != UCS_INPROGRESS; }
  void cancel(ucp_worker_h worker) const;

 private:
  std::unique_ptr<void, decltype(&ucp_request_free)> pending_{nullptr, ucp_request_free};
  ucs_status_t status_ = UCS_OK;
};

// A UCP worker and its one endpoint. One thread at a time uses it.
class Worker {
 public:
  explicit Worker(const Context& context);
  Worker(const Worker&) = delete;
  ~Worker();

  ucp_worker_h get() const { return worker_.get(); }
  std::string address() const;
  void connect(const std::string& peer_address);
  // Records that the peer has answered. A worker that has connected but had no answer is leaked,
  // because UCX 1.13 aborts the process if it is destroyed with its wire-up message still queued.
  void note_answer() { answered_ = true; }
  // The UCX transport and device that messages take, such as "rc_verbs/mlx5_0:1".
  std::string route() const;

  Request send(ucp_tag_t tag, std::span<const std::byte> bytes);
  Request receive(ucp_tag_t tag, std::span<std::byte> place);
  // Ends when all that was sent has arrived.
  Request flush();
  // Ends every send at once, without the peer.
  void disconnect();

  // Progresses the worker until it is idle. Returns whether anything happened.
  bool progress();
  // UCS_OK until UCX finds that the peer is unreachable.
  ucs_status_t failure() const { return failure_; }

  // After arm, the descriptor is readable if progress has anything to do, or after wake.
  int events() const;
  void arm();
  void wake() { ucp_worker_signal(get()); }

 private:
  std::unique_ptr<ucp_worker, decltype(&ucp_worker_destroy)> worker_{nullptr, ucp_worker_destroy};
  ucp_ep_h endpoint_ = nullptr;
  ucs_status_t failure_ = UCS_OK;
  bool answered_ = false;
};

}  // namespace ringlet::core::ucx
