/* What stands between fx and libhdf5: the child process, the open file and the lock. */
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "core/formats/keras/hdf5.h"
#include "core/formats/keras/rehearsal.h"
#include "tests/unit/support.h"

static fx_status misbehave(fx_model *model, fx_error *err)
{
    (void)err;
    if (fx_streq(model->path, "stuck"))
        pause();
    raise(SIGKILL);
    return FX_OK;
}

/* Ahead of the library's own. */
__attribute__((constructor(101))) static void serve(void)
{
    if (getenv("MISBEHAVE"))
        fx_rehearsal_serve(misbehave);
}

static fx_status rehearse_badly(const char *path, unsigned wait_seconds)
{
    fx_model *model;
    assert_ok(fx_model_new(&model, path, &test_error));
    assert_ok(fx_input_open(&model->input, "/proc/self/exe", &test_error));
    setenv("MISBEHAVE", "1", true);
    fx_status st = fx_rehearse(model, (fx_rehearsal_limits){10, wait_seconds}, &test_error);
    unsetenv("MISBEHAVE");
    fx_model_free(model);
    return st;
}

static void a_stuck_child_is_ended(void **state)
{
    (void)state;
    assert_int_equal(rehearse_badly("stuck", 1), FX_ERR_IO);
    require(strstr(test_error.message, "did not finish"));
}

static void a_dead_child_means_a_damaged_file(void **state)
{
    (void)state;
    assert_int_equal(rehearse_badly("fatal", 60), FX_ERR_DATA);
}

static bool has_forked;

static void note_fork(void)
{
    has_forked = true;
}

static void no_fork_handler_of_the_host_runs(void **state)
{
    (void)state;
    require(pthread_atfork(note_fork, NULL, NULL) == 0);
    assert_int_equal(rehearse_badly("fatal", 60), FX_ERR_DATA);
    assert_false(has_forked);
}

#ifdef FX_HDF5_LIBRARY
static const fx_context context;
static const fx_read_options reading = {.ctx = &context};

static fx_status save(const char *path, const char *tensor_name, fx_error *err)
{
    static const float values[4];
    fx_model *model = model_over(values, FX_F32, FX_COUNT(values));
    model->tensors[0].name = tensor_name;
    uint64_t size;
    fx_write_options options = {.ctx = &context, .replace = true};
    fx_status st = fx_model_save(model, path, &fx_format_keras, &options, &size, err);
    fx_model_free(model);
    return st;
}

static fx_model *open_unread(void)
{
    fx_model *model;
    assert_ok(save("model.h5", "first/kernel", &test_error));
    assert_ok(fx_model_new(&model, "model.h5", &test_error));
    assert_ok(fx_input_open(&model->input, "model.h5", &test_error));
    return model;
}

static void the_open_file_is_read_and_not_its_successor(void **state)
{
    (void)state;
    fx_model *model = open_unread();
    require(rename("model.h5", "moved.h5") == 0);
    assert_ok(save("model.h5", "second/kernel", &test_error));
    assert_ok(fx_model_read_index(model, &reading, &test_error));
    assert_string_equal(model->tensors[0].name, "first/kernel");
    fx_model_free(model);
}

static void a_replaced_file_is_not_called_damaged(void **state)
{
    (void)state;
    fx_model *model = open_unread();
    assert_ok(save("model.h5", "second/kernel", &test_error));
    assert_int_equal(fx_model_read_index(model, &reading, &test_error), FX_ERR_IO);
    require(strstr(test_error.message, "replaced"));
    fx_model_free(model);
}

static __typeof__(H5Fcreate) *real_create;
static pthread_t rival;
static bool rival_got_in, overlapped;

static void *take_lock(void *unused)
{
    fx_hdf5_lock();
    rival_got_in = true;
    fx_hdf5_unlock();
    return unused;
}

static hid_t create_beside_rival(const char *path, unsigned flags, hid_t creation, hid_t access)
{
    require(pthread_create(&rival, NULL, take_lock, NULL) == 0);
    usleep(50000); /* Its chance. However long it takes, it must not get in. */
    overlapped = rival_got_in;
    return real_create(path, flags, creation, access);
}

static void writing_holds_the_lock(void **state)
{
    (void)state;
    assert_ok(fx_hdf5_load(&test_error));
    real_create = fx_h5.H5Fcreate;
    fx_h5.H5Fcreate = create_beside_rival;
    assert_ok(save("locked.h5", "dense/kernel", &test_error));
    fx_h5.H5Fcreate = real_create;
    pthread_join(rival, NULL);
    assert_true(rival_got_in);
    assert_false(overlapped);
}
#endif

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_stuck_child_is_ended),
        cmocka_unit_test(a_dead_child_means_a_damaged_file),
        cmocka_unit_test(no_fork_handler_of_the_host_runs),
#ifdef FX_HDF5_LIBRARY
        cmocka_unit_test(the_open_file_is_read_and_not_its_successor),
        cmocka_unit_test(a_replaced_file_is_not_called_damaged),
        cmocka_unit_test(writing_holds_the_lock),
#endif
    };
#ifndef FX_HDF5_LIBRARY
    print_message("built without HDF5: only the child process is tested\n");
#endif
    return cmocka_run_group_tests_name("keras", tests, enter_scratch_folder, leave_scratch_folder);
}
