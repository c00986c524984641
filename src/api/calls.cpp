// The entry points of the collective and point-to-point calls.
#include "api/arguments.hpp"
#include "api/boundary.hpp"
#include "api/gpu_calls.hpp"
#include "api/group.hpp"

using namespace ringlet::core;

namespace {

constexpr Arguments::Side in = Arguments::input;
constexpr Arguments::Side out = Arguments::output;

// Rethrows the exception being handled. After any error but a refusal, this rank has missed a call
// that the others make, so the communicator must fail.
[[noreturn, gnu::cold]] void give_up_call(const char* function, ringlet_comm_t comm) {
  const Error error = current_error();
  if (is_refusal(error) || comm == nullptr) {
    spoil_group({error.code(), fmt::format("{}: {}", function, error.what())});
    throw Error(error);
  }
  ErrorState& errors = comm->communicator->errors;
  errors.fail_here(error);
  spoil_group(errors.error());
  throw Error(errors.error());
}

// The arguments that every call has.
struct Entry {
  const char* function;
  Collective collective;
  ringlet_comm_t comm;
  ringlet_type_t type;
  const ringlet_options_t* options;
  ringlet_request_t* request;

  template <typename Describe>
  ringlet_result_t operator()(Describe describe) const {
    return boundary(function, [&] {
      if (request != nullptr) *request = nullptr;
      Call call;
      try {
        Arguments arguments(call, communicator_of(comm), collective, type, options);
        describe(arguments);
        arguments.check_overlap();
        arguments.locate();
        arguments.choose_wire();
        if (request != nullptr || in_group())
          return defer(comm->communicator, std::move(call), request);
      } catch (...) {
        give_up_call(function, comm);
      }
      // Every error of these has stuck already, or is a refusal.
      if (call.on_gpu()) return launch_alone(*comm->communicator, call);
      comm->communicator->run(std::move(call));
    });
  }
};

}  // namespace

ringlet_wire_t ringlet_comm_wire(ringlet_comm_t comm, size_t count, ringlet_type_t type,
                                 ringlet_op_t op, ringlet_wire_t wire) {
  if (comm == nullptr || element_size(type) == 0 || static_cast<unsigned>(op) >= op_count ||
      static_cast<unsigned>(wire) > RINGLET_WIRE_INT4)
    return RINGLET_WIRE_DEFAULT;
  const Signature signature{.collective = Collective::all_reduce,
                            .type = static_cast<Type>(type),
                            .op = static_cast<Op>(op)};
  const std::size_t bytes = std::min(count, wire_setting_from_bytes) * element_size(type);
  return static_cast<ringlet_wire_t>(
      static_cast<int>(wire_of(*comm->communicator, wire, signature, bytes)) + 1);
}

ringlet_result_t ringlet_all_reduce(ringlet_comm_t comm, const void* input, void* output,
                                    size_t count, ringlet_type_t type, ringlet_op_t op,
                                    const ringlet_options_t* options, ringlet_request_t* request) {
  const Entry enter{__func__, Collective::all_reduce, comm, type, options, request};
  return enter([&](Arguments& arguments) {
    arguments.reduce_by(op);
    arguments.shared_count(count, 1);
    arguments.single(in, input, count);
    arguments.single(out, output, count);
  });
}

ringlet_result_t ringlet_reduce(ringlet_comm_t comm, const void* input, void* output, size_t count,
                                ringlet_type_t type, ringlet_op_t op, int root,
                                const ringlet_options_t* options, ringlet_request_t* request) {
  const Entry enter{__func__, Collective::reduce, comm, type, options, request};
  return enter([&](Arguments& arguments) {
    arguments.reduce_by(op);
    arguments.shared_count(count, 1);
    arguments.single(in, input, count);
    if (arguments.root_at(root)) arguments.single(out, output, count);
  });
}

ringlet_result_t ringlet_broadcast(ringlet_comm_t comm, const void* input, void* output,
                                   size_t count, ringlet_type_t type, int root,
                                   const ringlet_options_t* options, ringlet_request_t* request) {
  const Entry enter{__func__, Collective::broadcast, comm, type, options, request};
  return enter([&](Arguments& arguments) {
    arguments.shared_count(count, 1);
    if (arguments.root_at(root)) arguments.single(in, input, count);
    arguments.single(out, output, count);
  });
}

ringlet_result_t ringlet_gather(ringlet_comm_t comm, const void* input, void* output, size_t count,
                                ringlet_type_t type, int root, const ringlet_options_t* options,
                                ringlet_request_t* request) {
  const Entry enter{__func__, Collective::gather, comm, type, options, request};
  return enter([&](Arguments& arguments) {
    arguments.shared_count(count, comm->communicator->size);
    arguments.single(in, input, count);
    if (arguments.root_at(root)) arguments.per_rank(out, output);
  });
}

ringlet_result_t ringlet_scatter(ringlet_comm_t comm, const void* input, void* output, size_t count,
                                 ringlet_type_t type, int root, const ringlet_options_t* options,
                                 ringlet_request_t* request) {
  const Entry enter{__func__, Collective::scatter, comm, type, options, request};
  return enter([&](Arguments& arguments) {
    arguments.shared_count(count, comm->communicator->size);
    if (arguments.root_at(root)) arguments.per_rank(in, input);
    arguments.single(out, output, count);
  });
}

ringlet_result_t ringlet_all_gather(ringlet_comm_t comm, const void* input, void* output,
                                    size_t count, ringlet_type_t type,
                                    const ringlet_options_t* options, ringlet_request_t* request) {
  const Entry enter{__func__, Collective::all_gather, comm, type, options, request};
  return enter([&](Arguments& arguments) {
    arguments.shared_count(count, comm->communicator->size);
    arguments.single(in, input, count);
    arguments.per_rank(out, output);
  });
}

ringlet_result_t ringlet_reduce_scatter(ringlet_comm_t comm, const void* input, void* output,
                                        size_t count, ringlet_type_t type, ringlet_op_t op,
                                        const ringlet_options_t* options,
                                        ringlet_request_t* request) {
  const Entry enter{__func__, Collective::reduce_scatter, comm, type, options, request};
  return enter([&](Arguments& arguments) {
    arguments.reduce_by(op);
    arguments.shared_count(count, comm->communicator->size);
    arguments.per_rank(in, input);
    arguments.single(out, output, count);
  });
}

ringlet_result_t ringlet_all_to_all(ringlet_comm_t comm, const void* input, void* output,
                                    size_t count, ringlet_type_t type,
                                    const ringlet_options_t* options, ringlet_request_t* request) {
  const Entry enter{__func__, Collective::all_to_all, comm, type, options, request};
  return enter([&](Arguments& arguments) {
    arguments.shared_count(count, comm->communicator->size);
    arguments.per_rank(in, input);
    arguments.per_rank(out, output);
  });
}

ringlet_result_t ringlet_gatherv(ringlet_comm_t comm, const void* input, size_t count, void* output,
                                 const size_t* counts, const size_t* offsets, ringlet_type_t type,
                                 int root, const ringlet_options_t* options,
                                 ringlet_request_t* request) {
  const Entry enter{__func__, Collective::gatherv, comm, type, options, request};
  return enter([&](Arguments& arguments) {
    arguments.single(in, input, count);
    if (!arguments.root_at(root)) return;
    arguments.uneven(out, output, counts, offsets);
    arguments.require_own_count(count, "count", out);
  });
}

ringlet_result_t ringlet_scatterv(ringlet_comm_t comm, const void* input, const size_t* counts,
                                  const size_t* offsets, void* output, size_t count,
                                  ringlet_type_t type, int root, const ringlet_options_t* options,
                                  ringlet_request_t* request) {
  const Entry enter{__func__, Collective::scatterv, comm, type, options, request};
  return enter([&](Arguments& arguments) {
    arguments.single(out, output, count);
    if (!arguments.root_at(root)) return;
    arguments.uneven(in, input, counts, offsets);
    arguments.require_own_count(count, "count", in);
  });
}

ringlet_result_t ringlet_all_gatherv(ringlet_comm_t comm, const void* input, void* output,
                                     const size_t* counts, const size_t* offsets,
                                     ringlet_type_t type, const ringlet_options_t* options,
                                     ringlet_request_t* request) {
  const Entry enter{__func__, Collective::all_gatherv, comm, type, options, request};
  return enter([&](Arguments& arguments) {
    arguments.shared_counts(out, output, counts, offsets);
    arguments.single(in, input, counts[ringlet_comm_rank(comm)]);
  });
}

ringlet_result_t ringlet_reduce_scatterv(ringlet_comm_t comm, const void* input,
                                         const size_t* counts, const size_t* offsets, void* output,
                                         ringlet_type_t type, ringlet_op_t op,
                                         const ringlet_options_t* options,
                                         ringlet_request_t* request) {
  const Entry enter{__func__, Collective::reduce_scatterv, comm, type, options, request};
  return enter([&](Arguments& arguments) {
    arguments.reduce_by(op);
    arguments.shared_counts(in, input, counts, offsets);
    arguments.single(out, output, counts[ringlet_comm_rank(comm)]);
  });
}

ringlet_result_t ringlet_all_to_allv(ringlet_comm_t comm, const void* input,
                                     const size_t* input_counts, const size_t* input_offsets,
                                     void* output, const size_t* output_counts,
                                     const size_t* output_offsets, ringlet_type_t type,
                                     const ringlet_options_t* options, ringlet_request_t* request) {
  const Entry enter{__func__, Collective::all_to_allv, comm, type, options, request};
  return enter([&](Arguments& arguments) {
    arguments.uneven(in, input, input_counts, input_offsets, "input_");
    arguments.uneven(out, output, output_counts, output_offsets, "output_");
    arguments.require_own_count(input_counts[ringlet_comm_rank(comm)], "its entry in input_counts",
                                out);
  });
}

ringlet_result_t ringlet_barrier(ringlet_comm_t comm, const ringlet_options_t* options,
                                 ringlet_request_t* request) {
  const Entry enter{__func__, Collective::barrier, comm, RINGLET_UINT8, options, request};
  return enter([](Arguments&) {});
}

ringlet_result_t ringlet_send(ringlet_comm_t comm, const void* input, size_t count,
                              ringlet_type_t type, int peer, const ringlet_options_t* options,
                              ringlet_request_t* request) {
  const Entry enter{__func__, Collective::send, comm, type, options, request};
  return enter([&](Arguments& arguments) {
    arguments.peer(peer, false);
    arguments.shared_count(count, 1);
    arguments.single(in, input, count);
  });
}

ringlet_result_t ringlet_recv(ringlet_comm_t comm, void* output, size_t count, ringlet_type_t type,
                              int peer, ringlet_status_t* status, const ringlet_options_t* options,
                              ringlet_request_t* request) {
  const Entry enter{__func__, Collective::recv, comm, type, options, request};
  return enter([&](Arguments& arguments) {
    arguments.peer(peer, true);
    arguments.report_to(status);
    arguments.shared_count(count, 1);
    arguments.single(out, output, count);
  });
}
