/* The public interface, as a program outside the project would use it. */
#include <pthread.h>

#include "tests/unit/support.h"

enum { COUNT = 150000, THREADS = 4 };

static float values[COUNT];
static const uint64_t shape[] = {3, COUNT / 3};
static const fx_array weights = {"w", "float32", 2, shape, values, sizeof values};
static const fx_options with_key = {.threads = 2, .key_file = "test.key"};

static bool is_weights(const fx_array *array)
{
    return array && fx_streq(array->dtype, "float32") && array->rank == 2 &&
           array->shape[1] == shape[1] &&
           fx_span_equal((fx_span){array->data, array->size},
                         (fx_span){weights.data, weights.size});
}

typedef struct {
    const fx_pipe *pipe;
    fx_checkpoint *checkpoint;
} shared;

static void *use_both(void *argument)
{
    const shared *s = argument;
    fx_error err;
    fx_packed *packed;
    fx_array *unpacked = NULL, *read = NULL;
    if (fx_pipe_forward(s->pipe, &weights, &packed, &err) == FX_OK)
        fx_pipe_backward(s->pipe, packed, &unpacked, &err);
    fx_checkpoint_read(s->checkpoint, 0, &read, &err);
    bool right = is_weights(unpacked) && is_weights(read);
    fx_packed_free(packed);
    fx_array_free(unpacked);
    fx_array_free(read);
    return right ? argument : NULL;
}

static void threads_share_a_pipe_and_a_checkpoint(void **state)
{
    (void)state;
    fill_seeded(values, sizeof values, 3);
    fx_model *flat = model_over(values, FX_F32, COUNT);
    flat->tensors[0].rank = 2;
    flat->tensors[0].shape = shape;
    pack_with(flat, "zstd+encrypted", "model.pbuf");
    fx_model_free(flat);

    fx_pipe *pipe;
    fx_checkpoint *checkpoint;
    assert_ok(fx_pipe_new(&pipe, "zstd+encrypted", &with_key, &test_error));
    assert_ok(fx_checkpoint_open(&checkpoint, "model.pbuf", &with_key, &test_error));
    assert_int_equal(fx_checkpoint_describe(checkpoint, 0).size, sizeof values);
    assert_null(fx_checkpoint_describe(checkpoint, fx_checkpoint_count(checkpoint)).name);

    shared s = {pipe, checkpoint};
    pthread_t threads[THREADS];
    for (size_t i = 0; i < THREADS; i++)
        require(pthread_create(&threads[i], NULL, use_both, &s) == 0);
    for (size_t i = 0; i < THREADS; i++) {
        void *result;
        require(pthread_join(threads[i], &result) == 0);
        assert_non_null(result);
    }
    fx_checkpoint_free(checkpoint);
    fx_pipe_free(pipe);
}

static void a_failure_leaves_no_result(void **state)
{
    (void)state;
    fx_pipe *pipe;
    fx_packed *packed;
    fx_array *array, short_of_data = weights;
    fx_checkpoint *checkpoint;
    short_of_data.size--;

    assert_int_equal(fx_pipe_new(&pipe, "zstd:level=99", NULL, &test_error), FX_ERR_USAGE);
    assert_null(pipe);
    assert_int_equal(fx_checkpoint_open(&checkpoint, "absent", NULL, &test_error), FX_ERR_DATA);
    assert_null(checkpoint);
    assert_ok(fx_pipe_new(&pipe, "quantize", NULL, &test_error));
    assert_int_equal(fx_pipe_forward(pipe, &short_of_data, &packed, &test_error), FX_ERR_USAGE);
    assert_null(packed);
    assert_int_equal(fx_pipe_backward(pipe, &(fx_packed){0}, &array, &test_error), FX_ERR_DATA);
    assert_null(array);
    fx_pipe_free(pipe);
}

static void a_scalar_needs_no_shape(void **state)
{
    (void)state;
    fx_array *wide;
    float half = 0.5F;
    assert_ok(fx_array_cast(&(fx_array){.dtype = "float32", .data = &half, .size = sizeof half},
                            "float64", &wide, &test_error));
    assert_true(wide->rank == 0 && *(double *)wide->data == 0.5);
    fx_array_free(wide);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(threads_share_a_pipe_and_a_checkpoint),
        cmocka_unit_test(a_failure_leaves_no_result),
        cmocka_unit_test(a_scalar_needs_no_shape),
    };
    return cmocka_run_group_tests_name("api", tests, enter_scratch_folder, leave_scratch_folder);
}
