#include "comm/keys.h"

#include <fcntl.h>
#include <unistd.h>
#include <zmq.h>

#include <array>
#include <cerrno>
#include <cstdint>
#include <cstring>
#include <iomanip>

#include "base/fail.h"

namespace lionet {
namespace {

constexpr size_t kKeyLetters = 40;
constexpr std::string_view kKeyFileMark = "lionet-key";

using KeyText = std::array<char, kKeyLetters + 1>;

Error NoCurve() { return RunFailed("this host's libzmq lacks CURVE, which a job over tcp needs"); }

bool IsKey(const std::string& text) {
  std::array<uint8_t, 32> bytes{};
  return text.size() == kKeyLetters && std::strlen(text.c_str()) == kKeyLetters &&
         zmq_z85_decode(bytes.data(), text.c_str()) != nullptr;
}

}  // namespace

KeyPair NewKeyPair() {
  KeyText public_key{};
  KeyText secret_key{};
  if (zmq_curve_keypair(public_key.data(), secret_key.data()) != 0) throw NoCurve();
  return {public_key.data(), secret_key.data()};
}

KeyPair KeyPairOf(const std::string& secret_key) {
  KeyText public_key{};
  if (zmq_curve_public(public_key.data(), secret_key.c_str()) != 0) throw NoCurve();
  return {public_key.data(), secret_key};
}

std::string RandomToken() {
  std::array<uint64_t, 2> words{};
  if (getentropy(words.data(), sizeof words) != 0) {
    throw RunFailed("cannot draw random bytes: {}", std::strerror(errno));
  }
  return fmt::format("{:016x}{:016x}", words[0], words[1]);
}

bool SameSecret(const std::string& a, const std::string& b) {
  if (a.size() != b.size()) return false;
  int difference = 0;
  for (size_t i = 0; i < a.size(); ++i) difference |= a[i] ^ b[i];
  return difference == 0;
}

std::string JoinKey::ToText() const {
  return fmt::format("{} {} {}\n", kKeyFileMark, driver_public_key, agent_secret_key);
}

JoinKey JoinKey::Read(std::istream& text, const std::string& name) {
  std::string mark;
  JoinKey key;
  for (std::string* word : {&mark, &key.driver_public_key, &key.agent_secret_key}) {
    text >> std::setw(kKeyLetters + 1) >> *word;
  }
  if (mark != kKeyFileMark || !IsKey(key.driver_public_key) || !IsKey(key.agent_secret_key)) {
    throw BadInput("{} does not hold a job's key, which is join.key in the job's workspace", name);
  }
  return key;
}

void WriteKeyFile(const std::filesystem::path& path, const JoinKey& key) {
  const std::string text = key.ToText();
  unlink(path.c_str());
  const int file = open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
  const bool written = file >= 0 && write(file, text.data(), text.size()) == std::ssize(text);
  if (file < 0 || close(file) != 0 || !written) {
    throw RunFailed("cannot write {}: {}", path.string(), std::strerror(errno));
  }
}

}  // namespace lionet
