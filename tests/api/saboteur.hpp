// Makes one system call or allocation of this process fail. It stands in for the C library's
// functions and for operator new, on every thread.
#pragma once

namespace ringlet::test {

enum class Resource { system_call, allocation };

// The use with that number, counting from 0, fails as if the host had run short.
void sabotage(Resource resource, long number);
// Gives how many uses there have been.
long stop_sabotage();
// What failed, or null.
const char* sabotaged();

}  // namespace ringlet::test
