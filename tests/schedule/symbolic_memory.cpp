#include "schedule/symbolic_memory.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace ringlet::core {

SymbolicMemory::SymbolicMemory(const Claim& claim, int ranks, int parts, int pieces, bool in_place)
    : symbols(ranks, parts * pieces),
      claim_(claim),
      ranks_(ranks),
      parts_(parts),
      pieces_(pieces),
      in_place_(in_place),
      cells_(std::size_t{2} * ranks * parts * pieces),
      results_(parts * pieces, Symbols::undefined) {
  for (int rank = 0; rank < ranks; ++rank) {
    for (int cell = 0; cell < parts * pieces; ++cell) {
      Cell* input = find(rank, Store::input, cell % parts, cell / parts);
      if (input != nullptr) input->value = symbols.original(rank, cell);
    }
  }
}

bool SymbolicMemory::has(int rank, Store store, int part) const {
  const bool is_input = store == Store::input;
  const bool is_root = rank == claim_.root;
  const bool is_own = part == rank;
  switch (claim_.collective) {
    case Collective::reduce:
      return is_input || is_root;
    case Collective::broadcast:
      return !is_input || is_root;
    case Collective::gather:
      return is_input ? is_own : is_root;
    case Collective::scatter:
      return is_input ? is_root : is_own;
    case Collective::all_gather:
      return !is_input || is_own;
    case Collective::reduce_scatter:
      return is_input || is_own;
    default:
      return true;
  }
}

SymbolicMemory::Cell* SymbolicMemory::find(int rank, Store store, int part, int piece) {
  if (part < 0 || part >= parts_ || !has(rank, store, part)) return nullptr;
  const int buffer = 2 * rank + (store == Store::output && !in_place_ ? 1 : 0);
  return &cells_[(static_cast<std::size_t>(buffer) * pieces_ + piece) * parts_ + part];
}

std::optional<std::string> SymbolicMemory::find_wrong_output() {
  const Collective collective = claim_.collective;
  const bool from_root = collective == Collective::broadcast || collective == Collective::scatter;
  for (int rank = 0; rank < ranks_; ++rank) {
    for (int cell = 0; cell < parts_ * pieces_; ++cell) {
      const int part = cell % parts_;
      const Cell* output = find(rank, Store::output, part, cell / parts_);
      if (output == nullptr) continue;
      std::optional<std::string> fault;
      if (is_reducing(collective)) {
        fault = check_reduction(output->value, cell);
      } else {
        const int source_cell = collective == Collective::all_to_all ? cell - part + rank : cell;
        if (output->value != symbols.original(from_root ? claim_.root : part, source_cell)) {
          fault = "holds the wrong data";
        }
      }
      if (fault) return fmt::format("part {} of rank {}'s output {}", part, rank, *fault);
    }
  }
  return std::nullopt;
}

std::optional<std::string> SymbolicMemory::check_reduction(Symbol value, int cell) {
  if (!symbols.is_completed(value)) return "holds no completed reduction";
  if (results_[cell] != Symbols::undefined) {
    if (results_[cell] == value) return std::nullopt;
    return "was not reduced in the same order as another rank's";
  }
  results_[cell] = value;
  if (claim_.expressions != nullptr) claim_.expressions->insert(symbols.spell(value));
  Symbols::Expansion expansion;
  symbols.expand(value, expansion);
  std::vector<Symbol>& terms = expansion.originals;
  const bool in_order = expansion.left_to_right && std::is_sorted(terms.begin(), terms.end());
  std::sort(terms.begin(), terms.end());
  bool exact = static_cast<int>(terms.size()) == ranks_;
  for (int rank = 0; exact && rank < ranks_; ++rank) {
    exact = terms[rank] == symbols.original(rank, cell);
  }
  if (!exact) return "does not hold each contribution exactly once";
  if (claim_.rank_order && (!in_order || expansion.roundings != 1)) {
    return "was not reduced in rank order with one rounding";
  }
  return std::nullopt;
}

}  // namespace ringlet::core
