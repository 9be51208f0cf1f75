// The secrets that are made for each job.
#pragma once

#include <filesystem>
#include <istream>
#include <string>

namespace lionet {

// A CURVE key pair, each half as 40 characters of Z85.
struct KeyPair {
  std::string public_key;
  std::string secret_key;
};
KeyPair NewKeyPair();
KeyPair KeyPairOf(const std::string& secret_key);

// 128 bits from the kernel's generator, in hexadecimal.
std::string RandomToken();
// It takes as long wherever they differ.
bool SameSecret(const std::string& a, const std::string& b);

// What lets an agent join a job, and tells it that the driver is the true one.
struct JoinKey {
  std::string driver_public_key;
  std::string agent_secret_key;

  // One line, with its end.
  std::string ToText() const;
  // Reads that line, and no further. `name` is for the error, which shows nothing of the text.
  static JoinKey Read(std::istream& text, const std::string& name);
};

// Creates the file anew, so that nobody else can read it even for a moment.
void WriteKeyFile(const std::filesystem::path& path, const JoinKey& key);

}  // namespace lionet
