// The CPU quota, read from folders that imitate /proc and /sys.

#include "support/cpu_quota.h"

#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>
#include <map>

namespace {

using Files = std::map<std::string, std::string>;

/// On a machine of 64 cores.
int cores_with(const Files& files) {
  std::string root = testing::TempDir() + "ferrule-XXXXXX";
  EXPECT_NE(mkdtemp(root.data()), nullptr);
  for (const auto& [name, content] : files) {
    std::filesystem::path path = root + name;
    std::filesystem::create_directories(path.parent_path());
    std::ofstream(path) << content << '\n';
  }
  int cores = limit_by_cpu_quota(64, root.c_str());
  std::filesystem::remove_all(root);
  return cores;
}

TEST(CpuQuota, RoundsUpAndNeverAddsCores) {
  auto cores = [](const char* line) { return cores_with({{"/sys/fs/cgroup/cpu.max", line}}); };
  EXPECT_EQ(cores("200000 100000"), 2);
  EXPECT_EQ(cores("250000 100000"), 3);
  EXPECT_EQ(cores("1000 100000"), 1);
  for (const char* line : {"9000000 100000", "max 100000", "100000 0", "100000", "", "nonsense"})
    EXPECT_EQ(cores(line), 64) << line;
  EXPECT_EQ(cores_with({}), 64);
}

TEST(CpuQuota, IsTheLeastOfANestedGroupAndItsParents) {
  Files files = {{"/proc/self/mountinfo", "30 24 0:26 / /my\\040groups rw shared:4 - cgroup2 cgroup2 rw"},
                 {"/proc/self/cgroup", "0::/pods/pod 1/app"},
                 {"/my groups/pods/cpu.max", "800000 100000"},
                 {"/my groups/pods/pod 1/cpu.max", "300000 100000"},
                 {"/my groups/pods/pod 1/app/cpu.max", "max 100000"},
                 {"/my groups/pods/pod 2/cpu.max", "100000 100000"}};
  EXPECT_EQ(cores_with(files), 3);
  files["/my groups/pods/pod 1/app/cpu.max"] = "100000 50000";
  EXPECT_EQ(cores_with(files), 2);
}

TEST(CpuQuota, InVersion1BelongsToTheCpuController) {
  EXPECT_EQ(cores_with({{"/proc/self/mountinfo",
                         "31 24 0:27 / /groups/set rw - cgroup cgroup rw,cpuset\n"
                         "32 24 0:28 / /groups/time rw - cgroup cgroup rw,cpu,cpuacct"},
                        {"/proc/self/cgroup", "5:cpu,cpuacct:/batch/job\n4:cpuset:/other\n0::/other"},
                        {"/groups/time/batch/cpu.cfs_quota_us", "400000"},
                        {"/groups/time/batch/cpu.cfs_period_us", "100000"},
                        {"/groups/time/batch/job/cpu.cfs_quota_us", "-1"},
                        {"/groups/time/batch/job/cpu.cfs_period_us", "100000"},
                        {"/groups/time/other/cpu.cfs_quota_us", "100000"},
                        {"/groups/time/other/cpu.cfs_period_us", "100000"}}),
            4);
}

TEST(CpuQuota, IsFoundWhereAContainerMountsOnlyItsOwnGroup) {
  EXPECT_EQ(cores_with({{"/proc/self/mountinfo", "32 24 0:28 /docker/a1 /time ro - cgroup cgroup rw,cpu"},
                        {"/proc/self/cgroup", "5:cpu:/docker/a1/inner"},
                        {"/time/inner/cpu.cfs_quota_us", "500000"},
                        {"/time/inner/cpu.cfs_period_us", "100000"}}),
            5);
}

TEST(CpuQuota, IsFoundInItsUsualPlaceWithoutProc) {
  EXPECT_EQ(cores_with({{"/sys/fs/cgroup/cpu/cpu.cfs_quota_us", "600000"},
                        {"/sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000"}}),
            6);
}

}  // namespace
