/* The public interface, as a program outside the project would use it. */
#include <math.h>
#include <pthread.h>

#include "pipelines/api/fx.h"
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

static fx_bytes *send_round(fx_sender *sender, int32_t round)
{
    fx_bytes *message;
    for (size_t i = 0; i < COUNT; i++)
        values[i] = sinf((float)i) + 0.01F * sinf((float)(i * (size_t)round));
    assert_ok(
        fx_sender_send(sender, &weights, 1, (fx_heading){round, "down"}, &message, &test_error));
    return message;
}

static void assert_receives_base(fx_receiver *receiver, const fx_bytes *message, fx_sender *sender)
{
    fx_snapshot *got, *sent = fx_sender_base(sender);
    assert_ok(
        fx_receiver_receive(receiver, *message, fx_snapshot_heading(sent), &got, &test_error));
    assert_int_equal(fx_snapshot_checksum(got), fx_snapshot_checksum(sent));
    assert_int_equal(fx_snapshot_count(got), 1);
    assert_memory_equal(fx_snapshot_array(got, 0).data, fx_snapshot_array(sent, 0).data,
                        sizeof values);
    assert_null(fx_snapshot_array(got, 1).name);
    fx_snapshot_free(got);
    fx_snapshot_free(sent);
}

static void assert_refuses(fx_receiver *receiver, fx_bytes message, fx_status status)
{
    fx_snapshot *got, *before = fx_receiver_base(receiver);
    fx_heading any = {FX_ANY_ROUND, NULL};
    assert_int_equal(fx_receiver_receive(receiver, message, any, &got, &test_error), status);
    assert_null(got);
    got = fx_receiver_base(receiver);
    assert_ptr_equal(got, before);
    fx_snapshot_free(got);
    fx_snapshot_free(before);
}

static void a_receiver_follows_a_sender_that_restarts(void **state)
{
    (void)state;
    fx_pipe *pipe;
    fx_sender *sender;
    fx_receiver *receiver;
    assert_ok(fx_pipe_new(&pipe, "quantize:bits=1+encrypted", &with_key, &test_error));
    assert_ok(fx_sender_new(&sender, pipe, true, &test_error));
    assert_ok(fx_receiver_new(&receiver, pipe, &test_error));
    assert_null(fx_sender_base(sender));

    for (int32_t round = 0; round < 4; round++) {
        fx_bytes *message = send_round(sender, round), *saved;
        assert_true(round == 0 || message->size < sizeof values / 24);
        assert_refuses(receiver, (fx_bytes){message->data, message->size - 1}, FX_ERR_DATA);
        assert_receives_base(receiver, message, sender);
        assert_ok(fx_sender_save(sender, &saved, &test_error));
        fx_sender_free(sender);
        assert_ok(fx_sender_new(&sender, pipe, true, &test_error));
        assert_ok(fx_sender_restore(sender, *saved, &test_error));
        assert_int_equal(fx_receiver_restore(receiver, *saved, &test_error), FX_ERR_DATA);
        assert_receives_base(receiver, message, sender);
        fx_bytes_free(saved);
        fx_bytes_free(message);
    }

    fx_bytes_free(send_round(sender, 4));
    fx_bytes *after_a_gap = send_round(sender, 5), *whole;
    assert_refuses(receiver, *after_a_gap, FX_ERR_BASE);
    assert_ok(fx_sender_whole(sender, NULL, &whole, &test_error));
    assert_receives_base(receiver, whole, sender);
    fx_bytes_free(whole);
    fx_bytes_free(after_a_gap);
    fx_receiver_free(receiver);
    fx_sender_free(sender);
    fx_pipe_free(pipe);
}

static void a_checkpoint_takes_its_base(void **state)
{
    (void)state;
    fx_pipe *pipe;
    fx_sender *sender;
    assert_ok(fx_pipe_new(&pipe, "zstd", NULL, &test_error));
    assert_ok(fx_sender_new(&sender, pipe, true, &test_error));
    const char *const paths[] = {"0.pbuf", "1.pbuf", "2.pbuf"};
    for (int32_t round = 0; round < 3; round++) {
        fx_bytes *message = send_round(sender, round);
        assert_ok(fx_write_file(paths[round], (fx_outfile_options){0},
                                (fx_span){message->data, message->size}, &test_error));
        fx_bytes_free(message);
    }
    fx_sender_free(sender);
    fx_pipe_free(pipe);

    fx_checkpoint *checkpoint;
    fx_array *array;
    fx_options options = {.bases = (const char *const[]){paths[0], NULL}};
    assert_int_equal(fx_checkpoint_open(&checkpoint, paths[2], &options, &test_error), FX_ERR_BASE);
    options.bases = (const char *const[]){paths[0], paths[1], NULL};
    assert_ok(fx_checkpoint_open(&checkpoint, paths[2], &options, &test_error));
    assert_ok(fx_checkpoint_read(checkpoint, 0, &array, &test_error));
    assert_true(is_weights(array));
    fx_array_free(array);
    fx_checkpoint_free(checkpoint);
}

static const uint64_t pair_shape[] = {2};

static fx_array pair_of(float *pair)
{
    return (fx_array){"w", "float32", 1, pair_shape, pair, 2 * sizeof *pair};
}

static fx_snapshot *snapshot_of_pair(float *pair)
{
    fx_snapshot *snapshot;
    fx_array array = pair_of(pair);
    assert_ok(fx_snapshot_new(&snapshot, &array, 1, (fx_heading){0}, &test_error));
    return snapshot;
}

static void arrays_and_snapshots_are_averaged(void **state)
{
    (void)state;
    fx_snapshot *north = snapshot_of_pair((float[]){0.5f, 1.5f}), *model;
    fx_array south = pair_of((float[]){4.5f, -2.5f});
    fx_site sites[] = {{.name = "north", .weight = 3, .snapshot = north},
                       {.weight = 1, .arrays = &south, .count = 1}};
    fx_round_report *report;
    assert_ok(fx_average(sites, 2, NULL, &model, &report, &test_error));
    fx_snapshot_free(north);
    assert_memory_equal(fx_snapshot_array(model, 0).data, ((float[]){1.5f, 0.5f}), south.size);
    assert_string_equal(fx_round_report_site(report, 1)->name, "site 2");
    assert_true(fabs(fx_round_report_site(report, 1)->norm - sqrt(18)) < 1e-6);
    assert_null(fx_round_report_site(report, 2));
    assert_non_null(strstr(fx_round_report_text(report), "\nnorth "));
    fx_round_report_free(report);
    fx_snapshot_free(model);

    sites[1].weight = 0;
    assert_int_equal(fx_average(sites + 1, 1, NULL, &model, &report, &test_error), FX_ERR_USAGE);
    assert_true(!model && !report);
}

/* The second value differs from call to call, so that none is a repeat. */
static void *take_a_step(void *options)
{
    static _Atomic int calls;
    fx_array trained = pair_of((float[]){1.5f, (float)calls++});
    fx_site site = {.weight = 1, .arrays = &trained, .count = 1};
    fx_snapshot *model;
    fx_error err;
    return fx_average(&site, 1, options, &model, NULL, &err) == FX_OK ? model : NULL;
}

static void threads_share_an_optimizer(void **state)
{
    (void)state;
    fx_snapshot *base = snapshot_of_pair((float[]){0.5f, 0.5f});
    fx_average_options options = {.base = base};
    const fx_server_optimizer_options sgd = {.name = "sgd", .momentum = 0.5};
    assert_ok(fx_server_optimizer_new(&options.optimizer, &sgd, &test_error));
    pthread_t threads[THREADS];
    for (size_t i = 0; i < THREADS; i++)
        require(pthread_create(&threads[i], NULL, take_a_step, &options) == 0);
    for (size_t i = 0; i < THREADS; i++) {
        void *model;
        require(pthread_join(threads[i], &model) == 0);
        fx_snapshot_free(model);
    }

    fx_bytes *saved;
    assert_ok(fx_server_optimizer_save(options.optimizer, &saved, &test_error));
    fx_server_optimizer_free(options.optimizer);
    assert_ok(fx_server_optimizer_new(&options.optimizer, &sgd, &test_error));
    assert_ok(fx_server_optimizer_restore(options.optimizer, *saved, &test_error));
    fx_snapshot *model = take_a_step(&options);
    require(model);
    const float after_every_step = 0.5f + 2 - 1.0f / (1 << THREADS);
    assert_memory_equal(fx_snapshot_array(model, 0).data, &after_every_step,
                        sizeof after_every_step);
    fx_snapshot_free(model);
    fx_bytes_free(saved);
    fx_server_optimizer_free(options.optimizer);
    fx_snapshot_free(base);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(threads_share_a_pipe_and_a_checkpoint),
        cmocka_unit_test(a_failure_leaves_no_result),
        cmocka_unit_test(a_scalar_needs_no_shape),
        cmocka_unit_test(a_receiver_follows_a_sender_that_restarts),
        cmocka_unit_test(a_checkpoint_takes_its_base),
        cmocka_unit_test(arrays_and_snapshots_are_averaged),
        cmocka_unit_test(threads_share_an_optimizer),
    };
    return cmocka_run_group_tests_name("api", tests, enter_scratch_folder, leave_scratch_folder);
}
