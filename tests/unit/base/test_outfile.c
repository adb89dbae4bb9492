/* Outputs appear whole or not at all, alone and together. */
#include <glob.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/base/outfile.h"
#include "core/base/path.h"
#include "core/base/temporary.h"
#include "tests/unit/support.h"

enum { MANY = 100 };

static const fx_outfile_options replacing = {.replace = true}, keeping = {0};

static fx_outfile *output(const char *path, fx_outfile_options options, const char *text)
{
    fx_outfile *out;
    assert_ok(fx_outfile_new(&out, path, options, &test_error));
    assert_ok(fx_outfile_write(out, text, strlen(text), &test_error));
    return out;
}

static void put(const char *path, fx_outfile_options options, const char *text)
{
    fx_span contents = {(const uint8_t *)text, strlen(text)};
    assert_ok(fx_write_file(path, options, contents, &test_error));
}

static void assert_holds(const char *path, const char *text)
{
    char held[64] = "";
    FILE *file = fopen(path, "r");
    require(file);
    size_t size = fread(held, 1, sizeof held - 1, file);
    fclose(file);
    assert_int_equal(size, strlen(text));
    assert_string_equal(held, text);
}

static size_t count_files(const char *pattern)
{
    glob_t found = {0};
    size_t count = glob(pattern, 0, NULL, &found) == 0 ? found.gl_pathc : 0;
    globfree(&found);
    return count;
}

static size_t hidden_files(void)
{
    return count_files(".[!.]*");
}

static mode_t mode_of(const char *path)
{
    struct stat info;
    require(stat(path, &info) == 0);
    return info.st_mode & 0777;
}

/* Also checks that nothing is left beside the targets. */
static fx_status commit_and_free(fx_outfile **outs, size_t count)
{
    fx_status st = fx_outfile_commit_all(outs, count, &test_error);
    for (size_t i = 0; i < count; i++)
        fx_outfile_free(outs[i]);
    assert_int_equal(hidden_files(), 0);
    return st;
}

static void only_a_commit_changes_the_target(void **state)
{
    (void)state;
    put("one", keeping, "old");
    fx_outfile_free(output("one", replacing, "dropped"));
    fx_outfile *out = output("one", (fx_outfile_options){.replace = true, .seeks = true}, "now");
    assert_ok(fx_outfile_patch(out, 1, "e", 1, &test_error));
    assert_holds("one", "old");
    assert_ok(fx_outfile_commit(out, &test_error));
    fx_outfile_free(out);
    assert_holds("one", "new");
    assert_int_equal(hidden_files(), 0);
}

static void a_replaced_file_keeps_its_mode_unless_one_is_forced(void **state)
{
    (void)state;
    put("secret", keeping, "open");
    require(chmod("secret", 0644) == 0);
    put("secret", (fx_outfile_options){.replace = true, .mode = 0600}, "open");
    assert_int_equal(mode_of("secret"), 0644);
    put("secret", (fx_outfile_options){.replace = true, .mode = 0600, .force_mode = true}, "shut");
    assert_int_equal(mode_of("secret"), 0600);
}

static void open_many(fx_outfile **outs, const char *prefix)
{
    for (int i = 0; i < MANY; i++) {
        outs[i] = output(fx_label_printf("%s%d", prefix, i).text, replacing, "shard");
        assert_ok(fx_outfile_finish(outs[i], &test_error));
    }
}

static void a_handler_finds_every_temporary_file(void **state)
{
    (void)state;
    fx_outfile *outs[MANY];
    open_many(outs, "lost");
    assert_int_equal(hidden_files(), MANY);
    fx_temporary_remove_all();
    assert_int_equal(hidden_files(), 0);
    for (int i = 0; i < MANY; i++)
        fx_outfile_free(outs[i]);
}

static void more_outputs_than_descriptors_are_committed_together(void **state)
{
    (void)state;
    struct rlimit usual;
    require(getrlimit(RLIMIT_NOFILE, &usual) == 0);
    require(setrlimit(RLIMIT_NOFILE, &(struct rlimit){MANY / 2, usual.rlim_max}) == 0);
    fx_outfile *outs[MANY];
    put("shard7", keeping, "old");
    open_many(outs, "shard");
    assert_ok(commit_and_free(outs, MANY));
    require(setrlimit(RLIMIT_NOFILE, &usual) == 0);
    assert_int_equal(count_files("shard*"), MANY);
    assert_holds("shard7", "shard");
}

static void a_failed_rename_rolls_the_earlier_ones_back(void **state)
{
    (void)state;
    put("model", keeping, "old");
    fx_outfile *outs[] = {output("model", replacing, "new"), output("fresh1", replacing, "new"),
                          output("fresh2", keeping, "new"), output("index", keeping, "new"),
                          output("fresh3", keeping, "new")};
    put("index", keeping, "theirs");
    assert_int_equal(commit_and_free(outs, FX_COUNT(outs)), FX_ERR_DATA);
    assert_string_equal(test_error.message, "cannot write 'index': it already exists");
    assert_holds("model", "old");
    assert_holds("index", "theirs");
    assert_int_equal(count_files("fresh*"), 0);
}

static void the_target_of_the_failed_rename_is_kept_too(void **state)
{
    (void)state;
    put("left", keeping, "old");
    put("right", keeping, "old");
    fx_outfile *outs[] = {output("left", replacing, "new"), output("right", replacing, "new")};
    require(unlink(fx_label_printf(".right.%d-0.tmp", (int)getpid()).text) == 0);
    assert_int_equal(commit_and_free(outs, 2), FX_ERR_IO);
    assert_non_null(strstr(test_error.message, "'right': rename failed"));
    assert_holds("left", "old");
    assert_holds("right", "old");
}

static void a_failed_write_comes_before_any_rename(void **state)
{
    (void)state;
    fx_outfile *outs[] = {output("early", keeping, "new"), output("/dev/full", replacing, "new")};
    assert_int_equal(commit_and_free(outs, 2), FX_ERR_IO);
    assert_non_null(strstr(test_error.message, "'/dev/full': write failed"));
    assert_false(fx_path_exists("early"));
}

static void two_outputs_cannot_share_a_target(void **state)
{
    (void)state;
    require(symlink("twice", "link") == 0);
    fx_outfile *outs[] = {output("./twice", replacing, "a"), output("link", replacing, "b")};
    assert_int_equal(commit_and_free(outs, 2), FX_ERR_USAGE);
    assert_string_equal(test_error.message, "'./twice' and 'link' are the same file");
    assert_false(fx_path_exists("twice"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_a_commit_changes_the_target),
        cmocka_unit_test(a_replaced_file_keeps_its_mode_unless_one_is_forced),
        cmocka_unit_test(a_handler_finds_every_temporary_file),
        cmocka_unit_test(more_outputs_than_descriptors_are_committed_together),
        cmocka_unit_test(a_failed_rename_rolls_the_earlier_ones_back),
        cmocka_unit_test(the_target_of_the_failed_rename_is_kept_too),
        cmocka_unit_test(a_failed_write_comes_before_any_rename),
        cmocka_unit_test(two_outputs_cannot_share_a_target),
    };
    return cmocka_run_group_tests(tests, enter_scratch_folder, leave_scratch_folder);
}
