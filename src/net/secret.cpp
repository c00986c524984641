#include "net/secret.hpp"

#include <sodium/crypto_auth_hmacsha256.h>
#include <sodium/crypto_verify_32.h>
#include <sys/random.h>

#include <bit>

#include "base/error.hpp"

namespace ringlet::core {

// Not libsodium's generator, which needs sodium_init and aborts the process when it fails.
Secret Secret::random() {
  Secret secret;
  if (getentropy(secret.bytes.data(), secret.bytes.size()) < 0) fail_system("get random bytes");
  return secret;
}

std::uint64_t random_key() {
  return std::bit_cast<std::array<std::uint64_t, 4>>(Secret::random())[0];
}

Secret Secret::derive(std::string_view context) const {
  Secret result;
  crypto_auth_hmacsha256(result.bytes.data(),
                         reinterpret_cast<const unsigned char*>(context.data()), context.size(),
                         bytes.data());
  return result;
}

bool Secret::operator==(const Secret& other) const {
  return crypto_verify_32(bytes.data(), other.bytes.data()) == 0;
}

}  // namespace ringlet::core
