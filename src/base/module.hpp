// Parts of Ringlet that need a library which may be absent. Each is a shared object beside
// libringlet, or in the folder ringlet/ there, and is never unloaded.
#pragma once

#include <string>

#include "ringlet/ringlet.h"

namespace ringlet::core {

// Loads libringlet-NAME.so and returns the object that its entry point makes. Throws if it cannot.
void* load_module(const std::string& name);

}  // namespace ringlet::core

// Defines a module's entry point. Only the library of the same release can use it.
#define RINGLET_MODULE(make)                                                 \
  extern "C" RINGLET_API const int ringlet_module_version = RINGLET_VERSION; \
  extern "C" RINGLET_API void* ringlet_module() { return (make)(); }
