/* Every bit of a small file is flipped, and the file is cut at every length. Each result must be
 * refused, or be the same model. tests/cli/test_tamper.py moves whole tensors and chunks. */
#include "core/model/walk.h"
#include "tests/unit/support.h"

enum { COUNT = 300 };

static const fx_context context = {0};
static fx_keyring keys = {.files = (const char *const[]){"test.key"}, .file_count = 1};

static fx_status describe_chunk(void *contents, const fx_chunk *chunk, fx_error *err)
{
    const fx_tensor *tensor = chunk->tensor;
    fx_buf_printf(contents, "%s %s %s:", tensor->name, fx_dtype_name(tensor->dtype),
                  fx_tensor_shape_label(tensor).text);
    fx_buf_append(contents, chunk->values.data, chunk->values.size);
    return fx_buf_check(contents, err);
}

/* All that a user could see of the model. */
static fx_status describe(fx_span file, fx_buf *contents)
{
    fx_model *model;
    assert_ok(fx_model_new(&model, "tampered", &test_error));
    model->input = fx_input_over(file);
    fx_status st =
        fx_model_read_index(model, &(fx_read_options){.ctx = &context, .keys = &keys}, &test_error);
    contents->size = 0;
    fx_buf_printf(contents, "round %d:", model->round);
    if (st == FX_OK)
        st = fx_walk(model, &(fx_visitor){.finish = describe_chunk, .user = contents}, &context,
                     &test_error);
    fx_model_free(model);
    return st;
}

static void make_file(const char *spec, size_t tensors, fx_buf *file)
{
    static float values[COUNT];
    uint64_t seed = 1;
    for (size_t i = 0; i < COUNT; i++)
        values[i] = (float)next_gaussian(&seed);
    const fx_tensor others[] = {
        {.name = "steps", .dtype = FX_I64},
        {.name = "empty", .dtype = FX_F16, .rank = 2, .shape = (uint64_t[]){0, 3}},
        {.name = "bias", .dtype = FX_F32, .rank = 2, .shape = (uint64_t[]){2, 3}}};
    fx_model *model = model_over(values, FX_F32, COUNT);
    model->round = 5;
    for (size_t i = 1; i < tensors; i++)
        assert_ok(fx_model_add(model, &others[i - 1], &test_error));
    pack_with(model, spec, "whole.pbuf");
    fx_model_free(model);
    assert_ok(fx_read_file("whole.pbuf", 1 << 16, file, &test_error));
}

static size_t tamper_with(const char *spec, size_t tensors)
{
    fx_buf file = {0}, want = {0}, got = {0};
    make_file(spec, tensors, &file);
    assert_ok(describe(fx_buf_span(&file), &want));

    for (size_t at = 0; at < file.size; at++) {
        if (describe((fx_span){file.data, at}, &got) != FX_ERR_DATA)
            fail_msg("%s: a cut at byte %zu passes", spec, at);
        for (unsigned bit = 0; bit < 8; bit++) {
            file.data[at] ^= (uint8_t)(1 << bit);
            fx_status st = describe(fx_buf_span(&file), &got);
            if (st != FX_ERR_DATA &&
                (st != FX_OK || !fx_span_equal(fx_buf_span(&got), fx_buf_span(&want))))
                fail_msg("%s: bit %u of byte %zu gives another model", spec, bit, at);
            file.data[at] ^= (uint8_t)(1 << bit);
        }
    }
    size_t mutations = 9 * file.size;
    fx_buf_release(&file);
    fx_buf_release(&want);
    fx_buf_release(&got);
    return mutations;
}

static void no_flip_or_cut_gives_other_values(void **state)
{
    (void)state;
    static const char *const specs[] = {"zstd", "quantize:min_size=0", "encrypted",
                                        "quantize:min_size=0,bits=4,unbiased+zstd+encrypted"};
    size_t mutations = 0;
    for (size_t i = 0; i < FX_COUNT(specs); i++)
        mutations += tamper_with(specs[i], 1) + tamper_with(specs[i], 4);
    print_message("%zu mutations\n", mutations);
    fx_keyring_release(&keys);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(no_flip_or_cut_gives_other_values)};
    return cmocka_run_group_tests_name("tamper", tests, enter_scratch_folder, leave_scratch_folder);
}
