// For a small call, finding the plan and cutting the buffers take longer than moving the data. A
// Shortcut is the result of that work, kept for the next call with the same signature.
//
// It sends the same frames as the Executor, so either may stand at each end of a link, and the
// Executor can take a call over at any step. All that is unusual, errors too, is left to it.
#pragma once

#include "kernels/host/kernels.hpp"
#include "runtime/common/plans.hpp"
#include "runtime/host/links.hpp"

namespace ringlet::core {

struct Shortcut {
  // A step, on the call's one piece.
  struct Move {
    struct End {
      Link* link = nullptr;  // null for the call's own buffers
      int peer = 0;
      bool is_input = false;  // of the call, and not its output
    };
    End sources[max_ports];
    End sinks[max_ports];
    std::size_t input_offset = 0;
    std::size_t output_offset = 0;
    Outgoing frame;
    Reduction reduction;
    bool copies = false;
  };

  Signature signature;   // without its number
  Plan* plan = nullptr;  // null until the entry is in use
  bool is_usable = false;
  std::vector<Move> moves;
};

class Shortcuts {
 public:
  Shortcuts(Links& links, Plans& plans, const HostKernels& kernels)
      : links_(links), plans_(plans), kernels_(kernels) {}

  // Null if the call has none, or its links are yet to be made.
  Shortcut* find(const Call& call) {
    if (call.planned_bytes > largest_call_bytes) return nullptr;
    const Signature& signature = call.signature;
    Shortcut& known = table_[place_of(signature)];
    if (known.plan == nullptr || known.signature != signature) replace(known, call);
    return known.is_usable ? &known : nullptr;
  }

  enum class Outcome { done, waits, differs };
  // Does all of the move or nothing.
  Outcome take(Shortcut::Move& move, const Call& call);

 private:
  static constexpr std::size_t largest_call_bytes = 64 << 10;
  static constexpr int table_bits = 6;

  static std::size_t place_of(const Signature& signature) {
    const auto kind = static_cast<unsigned>(signature.collective) +
                      (static_cast<unsigned>(signature.op) << 4) +
                      (static_cast<unsigned>(signature.type) << 8) +
                      (static_cast<unsigned>(signature.root) << 12);
    const std::uint64_t key = (signature.count << 28) + kind + signature.label;
    return (key * 0x9e3779b97f4a7c15) >> (64 - table_bits);
  }
  void replace(Shortcut& shortcut, const Call& call);
  bool connect(Shortcut::Move::End& end, Port port, std::size_t bytes, bool& lacks_link);

  Links& links_;
  Plans& plans_;
  const HostKernels& kernels_;
  std::array<Shortcut, 1 << table_bits> table_;
};

}  // namespace ringlet::core
