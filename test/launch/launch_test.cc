// Host files, the dealing of slots, and the launchers' commands.
#include <gtest/gtest.h>
#include <unistd.h>

#include "base/fail.h"
#include "base/text.h"
#include "launch/launchers.h"
#include "support/errors.h"
#include "support/files.h"

namespace lionet {
namespace {

using Words = std::vector<std::string>;

std::string Read(const std::string& text) {
  const TempDir folder;
  Words hosts;
  for (const Host& host : ReadHostFile(folder.Write("hosts", text))) {
    hosts.push_back(fmt::format("{}|{}|{}|{}|{}", host.user, host.name, host.slots,
                                host.devices.value_or(""), host.program.value_or("")));
  }
  return Join(hosts, "; ");
}

TEST(HostFile, ReadsEverySettingHoweverItWasSaved) {
  for (const char* text :
       {"a\nada@b.c slots=2 device=cpu,cuda:1 lionet=\"/my bin/#lionet\"\n",
        "\xEF\xBB\xBF# hosts\r\n\r\n\ta # one\r\nada@b.c\tlionet='/my bin/#lionet'  slots=2 "
        "device=cpu,cuda:1",
        "a\rada@b.c slots=2 device=cpu,cuda:1 lionet=/my' 'bin/'#'lionet#\r"}) {
    EXPECT_EQ(Read(text), "|a|1||; ada|b.c|2|cpu,cuda:1|/my bin/#lionet");
  }
  EXPECT_EQ(Read("a\nb\na slots=2\n"), "|a|3||; |b|1||");
}

TEST(HostFile, NamesTheLineOfAFault) {
  for (const auto& [line, cause] :
       std::vector<std::pair<std::string, std::string>>{{"-oProxyCommand=x", "not a host name"},
                                                        {"-l@b", "not a user name"},
                                                        {"b;reboot", "not a host name"},
                                                        {"b:4", "slots=N"},
                                                        {"b slots=0", "from 1 to 256"},
                                                        {"b slots=2.5", "from 1 to 256"},
                                                        {"b slots=99999999999", "from 1 to 256"},
                                                        {"b slots = 2", "without spaces"},
                                                        {"b slot=2", "Did you mean 'slots'"},
                                                        {"b slots=1 slots=2", "twice"},
                                                        {"b device=abacus", "abacus"},
                                                        {"b lionet='/bin", "quote"},
                                                        {"a device=cpu", "other settings"},
                                                        {"a slots=256", "more than 256"}}) {
    const std::string text = "a\n" + line;
    const std::string expected = cause;
    EXPECT_BAD_INPUT(Read(text), "hosts:2: ", expected);
  }
  EXPECT_BAD_INPUT(Read("# none\n"), "lists no host");
  EXPECT_BAD_INPUT(Read(std::string("a\0", 2)), "UTF-16");
  EXPECT_BAD_INPUT(ReadHostFile("/dev/zero"), "plain file");
}

TEST(Slots, AreFilledInOrderAndThenSharedEvenly) {
  EXPECT_EQ(AssignSlots(2, 1, 4), (std::vector{0, 1, 2}));
  EXPECT_EQ(AssignSlots(4, 2, 4), (std::vector{0, 1, 2, 3, 0, 2}));
  EXPECT_EQ(AssignSlots(6, 0, 3), (std::vector{0, 0, 1, 1, 2, 2}));
}

TEST(Launchers, KeepEveryWordTextThroughTheRemoteShellAndTheProfile) {
  const TempDir folder;
  const auto profile = folder.Write("my $HOME/profile", "export MARK=read; cat; set -- wrong\n");
  const Words awkward = {"a b", "$HOME", "`id`", "it's", "\"", "\\n", "*", ";", "~/x"};
  Words command = {"sh", "-c", R"(printf '%s\n' "$MARK" "$@"; cat)", "sh"};
  command.insert(command.end(), awkward.begin(), awkward.end());
  const Words ssh =
      OnHost(Launcher::kSsh, {.name = "b", .user = "ada"}, AfterProfile(profile, command));
  EXPECT_EQ(Words(ssh.end() - 3, ssh.end() - 1), (Words{"--", "ada@b"}));

  Launch shell({"sh", "-c", ssh.back()}, "the key");
  while (!shell.Ending()) usleep(1000);
  EXPECT_EQ(Join(shell.TakeLines()), "read, " + Join(awkward) + ", the key");
  EXPECT_EQ(shell.Ending(), "sh exited with status 0");
  EXPECT_RUN_FAILED(Launch({"no-such-launcher"}, ""), "cannot start no-such-launcher");
}

}  // namespace
}  // namespace lionet
