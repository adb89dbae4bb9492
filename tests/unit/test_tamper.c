/* Every bit of a small file is flipped, and the file is cut at every length. Each result must be
 * refused, or be the same model. tests/cli/keys/test_tamper.py moves tensors and chunks. */
#include "core/model/walk.h"
#include "pipelines/pbuf/bases.h"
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
static fx_status describe(fx_span file, const fx_model *base, fx_buf *contents)
{
    fx_model *model;
    assert_ok(fx_model_new(&model, "tampered", &test_error));
    model->input = fx_input_over(file);
    fx_status st =
        fx_model_read_index(model, &(fx_read_options){.ctx = &context, .keys = &keys}, &test_error);
    fx_bases bases = {.offers = &(fx_offer){.model = base}, .count = base != NULL};
    if (st == FX_OK)
        st = fx_bases_supply(&bases, model, &context, &test_error);
    contents->size = 0;
    fx_buf_printf(contents, "round %d:", model->round);
    if (st == FX_OK)
        st = fx_walk(model, &(fx_visitor){.finish = describe_chunk, .user = contents}, &context,
                     &test_error);
    fx_model_free(model);
    return st;
}

/* The later tensors lie over the first values, which no round changes. */
static fx_model *make_model(float values[static COUNT], size_t tensors, int32_t round)
{
    uint64_t seed = 1;
    for (size_t i = 0; i < COUNT; i++)
        values[i] = (float)next_gaussian(&seed) + (i < 6 ? 0 : (float)(i * (size_t)round % 7) / 99);
    const fx_tensor others[] = {
        {.name = "steps", .dtype = FX_I64},
        {.name = "empty", .dtype = FX_F16, .rank = 2, .shape = (uint64_t[]){0, 3}},
        {.name = "bias", .dtype = FX_F32, .rank = 2, .shape = (uint64_t[]){2, 3}}};
    fx_model *model = model_over(values, FX_F32, COUNT);
    model->has_round = true;
    model->round = round;
    for (size_t i = 1; i < tensors; i++)
        assert_ok(fx_model_add(model, &others[i - 1], &test_error));
    assert_ok(fx_model_index_names(model, &test_error));
    return model;
}

static void make_file(const char *spec, size_t tensors, fx_pack_options packing, fx_buf *file)
{
    float values[COUNT];
    fx_model *model = make_model(values, tensors, 5);
    assert_ok(try_pack_as(model, spec, packing, "whole.pbuf", &(uint64_t){0}));
    fx_model_free(model);
    assert_ok(fx_read_file("whole.pbuf", 1 << 16, file, &test_error));
}

static size_t tamper_with(const char *spec, size_t tensors, fx_pack_options packing)
{
    fx_buf file = {0}, want = {0}, got = {0};
    make_file(spec, tensors, packing, &file);
    assert_ok(describe(fx_buf_span(&file), packing.base, &want));

    for (size_t at = 0; at < file.size; at++) {
        if (describe((fx_span){file.data, at}, packing.base, &got) != FX_ERR_DATA)
            fail_msg("%s: a cut at byte %zu passes", spec, at);
        for (unsigned bit = 0; bit < 8; bit++) {
            file.data[at] ^= (uint8_t)(1 << bit);
            fx_status st = describe(fx_buf_span(&file), packing.base, &got);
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
        mutations += tamper_with(specs[i], 1, (fx_pack_options){0}) +
                     tamper_with(specs[i], 4, (fx_pack_options){0});
    print_message("%zu mutations\n", mutations);
}

/* Of four tensors, one changes, two do not, and the last is new. */
static void nor_does_one_in_format_version_2(void **state)
{
    (void)state;
    static const char *const specs[] = {"zstd", "quantize:min_size=0,bits=2", "zstd+encrypted",
                                        "quantize:min_size=0,bits=4,unbiased+zstd+encrypted"};
    float values[COUNT];
    fx_model *base = make_model(values, 3, 4);
    const fx_pack_options difference = {.base = base},
                          message = {.compact = true, .subject = fx_span_of("site 1")};
    size_t mutations = 0;
    for (size_t i = 0; i < FX_COUNT(specs); i++)
        mutations += tamper_with(specs[i], 1, difference) + tamper_with(specs[i], 4, difference) +
                     tamper_with(specs[i], 2, message);
    print_message("%zu mutations\n", mutations);
    fx_model_free(base);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(no_flip_or_cut_gives_other_values),
                                       cmocka_unit_test(nor_does_one_in_format_version_2)};
    int failed =
        cmocka_run_group_tests_name("tamper", tests, enter_scratch_folder, leave_scratch_folder);
    fx_keyring_release(&keys);
    return failed;
}
