// The checker's picture of every rank's buffers: which cells exist, which alias each other in
// place, what they hold at the start, and what they must hold at the end.
#pragma once

#include "schedule/checker.hpp"
#include "schedule/symbols.hpp"

namespace ringlet::core {

class SymbolicMemory {
 public:
  // Enough for a piece to have one before it and one after it. More are added for lags.
  static constexpr int least_pieces = 3;

  struct Cell {
    Symbol value = Symbols::undefined;
    int loans = 0;         // frames that still read it
    int lane = -1;         // the one that has touched it
    bool granted = false;  // a peer may write it at any moment
  };

  SymbolicMemory(const Claim& claim, int ranks, int parts, int pieces, bool in_place);

  // Null if the rank has no such buffer, or no such part in it.
  Cell* find(int rank, Store store, int part, int piece);

  std::optional<std::string> find_wrong_output();

  Symbols symbols;

 private:
  bool has(int rank, Store store, int part) const;
  std::optional<std::string> check_reduction(Symbol value, int cell);

  Claim claim_;
  int ranks_;
  int parts_;
  int pieces_;
  bool in_place_;
  std::vector<Cell> cells_;
  std::vector<Symbol> results_;  // by cell: the reduction that some rank was first seen to hold
};

}  // namespace ringlet::core
