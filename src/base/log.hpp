// The log: standard error, or the embedder's callback. Ringlet's own threads never run the
// callback. Their messages wait until a caller's thread passes through the API.
#pragma once

#include <fmt/core.h>

#include <string>

#include "ringlet/ringlet.h"

namespace ringlet::core {

// Messages up to `level` go to standard error while there is no callback. 0 silences it.
void set_log_level(int level);
void set_log_callback(ringlet_log_callback_t callback, void* context, ringlet_log_level_t level);

bool log_wants(ringlet_log_level_t level);
void write_log(ringlet_log_level_t level, std::string message);
// For an error that the program may never make another call to learn of. It never runs the
// callback. From one of Ringlet's own threads, it goes to standard error as well.
void log_error_at_once(const std::string& message);
// Delivers the queued messages to the callback. Cheap when there are none.
void flush_log();

template <typename... Arguments>
void log(ringlet_log_level_t level, fmt::format_string<Arguments...> format,
         Arguments&&... arguments) {
  if (log_wants(level)) write_log(level, fmt::vformat(format, fmt::make_format_args(arguments...)));
}

}  // namespace ringlet::core
