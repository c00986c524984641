#include "net/tls.hpp"

#include "base/module.hpp"

namespace ringlet::core {

TlsModule& tls_module() {
  static auto* const module = static_cast<TlsModule*>(load_module("tls"));
  return *module;
}

}  // namespace ringlet::core
