/* The CPU quota, read from mock trees of /proc and /sys. */
#include "core/base/cpus.h"
#include "core/base/outfile.h"
#include "core/base/path.h"
#include "tests/unit/support.h"

#define GROUPS "proc/self/cgroup"
#define V1 "sys/fs/cgroup/cpu/"
#define V2 "sys/fs/cgroup/"

static void put(const char *root, const char *name, const char *text)
{
    fx_arena arena = {0};
    const char *path = fx_path_join(&arena, root, name);
    assert_ok(fx_path_make_folder(fx_path_parent(&arena, path), &test_error));
    assert_ok(
        fx_write_file(path, (fx_outfile_options){.replace = true}, fx_span_of(text), &test_error));
    fx_arena_release(&arena);
}

static void a_quota_is_rounded_up_and_capped(void **state)
{
    (void)state;
    static const struct {
        const char *text;
        unsigned threads;
    } cases[] = {{"200000 100000\n", 2},
                 {"250000 100000\n", 3},
                 {"1000 100000\n", 1},
                 {"19200000 100000\n", 16},
                 {"max 100000\n", 16},
                 {"100000 0\n", 16},
                 {"", 16}};
    put("own", GROUPS, "0::/\n");
    for (size_t i = 0; i < FX_COUNT(cases); i++) {
        put("own", V2 "cpu.max", cases[i].text);
        assert_int_equal(fx_cpu_allowance("own"), cases[i].threads);
    }
}

static void the_tightest_group_above_binds(void **state)
{
    (void)state;
    put("nested", GROUPS, "0::/pods/one/site\n");
    put("nested", V2 "pods/cpu.max", "800000 100000\n");
    put("nested", V2 "pods/one/cpu.max", "300000 100000\n");
    put("nested", V2 "pods/one/site/cpu.max", "max 100000\n");
    put("nested", V2 "pods/two/cpu.max", "100000 100000\n");
    assert_int_equal(fx_cpu_allowance("nested"), 3);
}

static void version_1_is_read_on_a_host_and_in_a_container(void **state)
{
    (void)state;
    put("old", GROUPS, "5:cpuset:/other\n4:cpuacct,cpu:/docker/abc\n0::/\n");
    put("old", V1 "other/cpu.cfs_quota_us", "50000\n");
    put("old", V1 "other/cpu.cfs_period_us", "50000\n");
    put("old", V1 "cpu.cfs_period_us", "50000\n");
    put("old", V1 "cpu.cfs_quota_us", "-1\n");
    assert_int_equal(fx_cpu_allowance("old"), 16);

    put("old", V1 "cpu.cfs_quota_us", "200000\n");
    assert_int_equal(fx_cpu_allowance("old"), 4);

    put("old", V1 "docker/abc/cpu.cfs_quota_us", "200000\n");
    put("old", V1 "docker/abc/cpu.cfs_period_us", "100000\n");
    assert_int_equal(fx_cpu_allowance("old"), 2);
}

static void without_control_groups_only_the_cap_holds(void **state)
{
    (void)state;
    assert_int_equal(fx_cpu_allowance("absent"), 16);
    put("odd", GROUPS, "\n:\n::\nwords\n1:cpu");
    assert_int_equal(fx_cpu_allowance("odd"), 16);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_quota_is_rounded_up_and_capped),
        cmocka_unit_test(the_tightest_group_above_binds),
        cmocka_unit_test(version_1_is_read_on_a_host_and_in_a_container),
        cmocka_unit_test(without_control_groups_only_the_cap_holds),
    };
    return cmocka_run_group_tests_name("cpus", tests, enter_scratch_folder, leave_scratch_folder);
}
