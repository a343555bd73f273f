/* The description of the machine, and what is read from copies of /proc and /sys. */
#include <ftw.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/machine.h"
#include "base/os/cgroup.h"
#include "base/os/processor.h"
#include "support/testing.h"

static char root[64];

static int make_root(void **state) {
    (void)state;
    snprintf(root, sizeof root, "/tmp/onnxrun-machine-XXXXXX");
    return !mkdtemp(root);
}

static int remove_entry(const char *path, const struct stat *facts, int kind, struct FTW *walk) {
    (void)facts, (void)kind, (void)walk;
    return remove(path);
}

static int remove_root(void **state) {
    (void)state;
    return nftw(root, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
}

static void put(const char *folder, const char *name, const char *text) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s/%s", root, folder, name);
    for (char *slash = strchr(path + strlen(root), '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        mkdir(path, 0700);
        *slash = '/';
    }
    FILE *file = fopen(path, "w");
    assert_non_null(file);
    fprintf(file, "%s\n", text);
    fclose(file);
}

static void put_quota(const char *folder, const char *quota) {
    put(folder, "cpu.cfs_quota_us", quota);
    put(folder, "cpu.cfs_period_us", "100000");
}

static void a_system_that_says_nothing_sets_no_limits(void **state) {
    (void)state;
    assert_int_equal(os_cgroup_processors(root), INT64_MAX);
    assert_int_equal(os_cgroup_memory_bytes(root), INT64_MAX);
    assert_int_equal(os_cache_sizes(root).l2, 0);
    assert_int_equal(os_cores_among(root, (int[]){0, 1, 5}, 3), 3);
}

static void version_1_limits_come_from_any_ancestor(void **state) {
    (void)state;
    put("proc/self", "cgroup",
        "11:cpuset:/other\n10:memory:/job/step\n4:cpuacct,cpu:/job/step\n0::/");
    put_quota("sys/fs/cgroup/cpu", "-1");
    put_quota("sys/fs/cgroup/cpu/job", "250000");
    put_quota("sys/fs/cgroup/cpu/job/step", "800000");
    put_quota("sys/fs/cgroup/cpu/other", "100000");
    put_quota("sys/fs/cgroup/cpu/step", "100000");
    assert_int_equal(os_cgroup_processors(root), 3);
    put("sys/fs/cgroup/memory", "memory.limit_in_bytes", "9223372036854771712");
    put("sys/fs/cgroup/memory/job", "memory.limit_in_bytes", "7000");
    put("sys/fs/cgroup/memory/job/step", "memory.limit_in_bytes", "5000");
    assert_int_equal(os_cgroup_memory_bytes(root), 5000);
    put("sys/fs/cgroup/memory/job", "memory.limit_in_bytes", "4000");
    assert_int_equal(os_cgroup_memory_bytes(root), 4000);
}

static void a_container_sees_only_the_end_of_its_path(void **state) {
    (void)state;
    put("proc/self", "cgroup", "5:memory:/docker/abc\n4:cpu,cpuacct:/docker/abc/inner");
    put_quota("sys/fs/cgroup/cpu", "600000");
    put_quota("sys/fs/cgroup/cpu/inner", "200000");
    assert_int_equal(os_cgroup_processors(root), 2);
    put("sys/fs/cgroup/memory", "memory.limit_in_bytes", "9000");
    assert_int_equal(os_cgroup_memory_bytes(root), 9000);
    put("sys/fs/cgroup/memory", "memory.stat", "cache 0\nhierarchical_memory_limit 6000\nrss 1");
    assert_int_equal(os_cgroup_memory_bytes(root), 6000);
}

static void version_2_limits_come_from_any_ancestor(void **state) {
    (void)state;
    put("proc/self", "cgroup", "0::/slice/unit");
    put("sys/fs/cgroup/slice", "cpu.max", "150000 100000");
    put("sys/fs/cgroup/slice/unit", "cpu.max", "max 100000");
    put("sys/fs/cgroup/slice", "memory.max", "max");
    put("sys/fs/cgroup/slice/unit", "memory.max", "3000");
    assert_int_equal(os_cgroup_processors(root), 2);
    assert_int_equal(os_cgroup_memory_bytes(root), 3000);
}

static void put_cache(int index, const char *type, const char *level, const char *size,
                      const char *sharers) {
    char folder[64];
    snprintf(folder, sizeof folder, "sys/devices/system/cpu/cpu0/cache/index%d", index);
    put(folder, "type", type);
    put(folder, "level", level);
    put(folder, "size", size);
    put(folder, "shared_cpu_list", sharers);
}

static void put_siblings(int processor, const char *siblings) {
    char folder[64];
    snprintf(folder, sizeof folder, "sys/devices/system/cpu/cpu%d/topology", processor);
    put(folder, "thread_siblings_list", siblings);
}

static void a_second_level_cache_is_divided_among_cores_not_threads(void **state) {
    (void)state;
    put_siblings(0, "0,8");
    put_cache(0, "Data", "1", "48K", "0,8");
    put_cache(1, "Instruction", "1", "32K", "0,8");
    put_cache(2, "Unified", "2", "1024K", "0,8");
    put_cache(3, "Unified", "3", "32768K", "0-15");
    CacheSizes sizes = os_cache_sizes(root);
    assert_int_equal(sizes.l1, 48 << 10);
    assert_int_equal(sizes.l2, 1 << 20);
    assert_int_equal(sizes.last_level, 32 << 20);
    put_cache(2, "Unified", "2", "2048K", "0-3,8-11");
    assert_int_equal(os_cache_sizes(root).l2, 512 << 10);
}

static void hardware_threads_of_one_core_count_once(void **state) {
    (void)state;
    put_siblings(0, "0-1");
    put_siblings(1, "0-1");
    put_siblings(2, "2-3");
    put_siblings(3, "2-3");
    put_siblings(4, "4");
    assert_int_equal(os_cores_among(root, (int[]){0, 1, 2, 3, 4}, 5), 3);
    assert_int_equal(os_cores_among(root, (int[]){0, 1}, 2), 1);
    assert_int_equal(os_cores_among(root, (int[]){1, 3}, 2), 2);
}

static void this_machine_is_described(void **state) {
    (void)state;
    assert_in_range(machine()->l1_bytes, 32 << 10, 64 << 10);
    assert_in_range(machine()->l2_bytes, 256 << 10, 2 << 20);
    assert_in_range(machine()->last_level_bytes, 2 << 20, 64 << 20);
    assert_true(machine_multiply_adds_per_cycle(4) == 2);
    assert_in_range(machine_thread_count(), 1, os_allowed_cores());
}

#define IN_ROOT(test) cmocka_unit_test_setup_teardown(test, make_root, remove_root)

int main(void) {
    const struct CMUnitTest tests[] = {
        IN_ROOT(a_system_that_says_nothing_sets_no_limits),
        IN_ROOT(version_1_limits_come_from_any_ancestor),
        IN_ROOT(a_container_sees_only_the_end_of_its_path),
        IN_ROOT(version_2_limits_come_from_any_ancestor),
        IN_ROOT(a_second_level_cache_is_divided_among_cores_not_threads),
        IN_ROOT(hardware_threads_of_one_core_count_once),
        cmocka_unit_test(this_machine_is_described),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
