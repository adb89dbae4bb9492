/* The target for the map that a masked sum stores. */
#include <sodium.h>

#include "pipelines/rounds/masks/words.h"
#include "tests/fuzz/fuzz.h"

static fx_status blank(void *user, size_t run, uint64_t *words, uint8_t *bytes, fx_scratch *scratch,
                       fx_error *err)
{
    (void)scratch, (void)err;
    const fx_map *map = user;
    const fx_word_run *r = &map->runs[run];
    for (size_t i = 0; r->width < 64 && i < r->count; i++)
        promise(llabs((int64_t)words[i]) * map->terms.sites < 1LL << (r->width - 1));
    memset(bytes, 0, fx_word_run_size(r));
    return FX_OK;
}

static fx_status drop(void *user, fx_span bytes, fx_error *err)
{
    (void)user, (void)bytes, (void)err;
    return FX_OK;
}

static fx_model *matrix_of(float *values, size_t count, float value)
{
    fx_error err = {0};
    for (size_t i = 0; i < count; i++)
        values[i] = value;
    fx_model *model = fuzz_model_over((fx_span){(const uint8_t *)values, count * sizeof *values});
    fx_tensor tensor = {
        .name = "t", .dtype = FX_F32, .rank = 2, .shape = (uint64_t[]){8, count / 8}};
    promise(fx_model_add(model, &tensor, &err) == FX_OK);
    promise(fx_model_index_names(model, &err) == FX_OK);
    return model;
}

/* No map that is accepted lets a site's words pass its share of the range. */
static void use_map(const fx_model *base, const fx_model *trained, const char *text,
                    const fx_map_terms *terms)
{
    fx_map map;
    fx_error err = {0};
    fx_words_request request = {&map, trained, NULL, 1, blank, drop, NULL, &map};
    if (fuzz_accepts(fx_map_init(&map, base, text, terms, &err), &err))
        promise(fx_words_make(&request, &(fx_context){0}, &err) == FX_OK);
    fx_map_release(&map);
}

/* No fuzzer finds the digest that a map starts with, so the input is also read after that. */
void fuzz_masked_map(fx_span input)
{
    enum { COUNT = 4096, BASE64 = sodium_base64_VARIANT_ORIGINAL };
    static float before[COUNT], after[COUNT];
    fx_model *base = matrix_of(before, COUNT, 0), *trained = matrix_of(after, COUNT, 1);
    fx_map_terms terms = {.sites = 3, .bits = input.size > 40 ? 3 : 8};
    fx_map first;
    promise(fx_map_init(&first, base, NULL, &terms, &(fx_error){0}) == FX_OK);

    fx_buf bytes = {0};
    fx_buf_append(&bytes, first.digest, sizeof first.digest);
    fx_buf_append(&bytes, input.data, input.size);
    promise(!bytes.failed);
    size_t size = sodium_base64_encoded_len(bytes.size, BASE64);
    char *text = sodium_bin2base64(fuzz_allocate(size), size, bytes.data, bytes.size, BASE64);
    use_map(base, trained, text, &terms);
    use_map(base, trained, fx_buf_text(&bytes) + sizeof first.digest, &terms);

    free(text);
    fx_buf_release(&bytes);
    fx_map_release(&first);
    fx_model_free(base);
    fx_model_free(trained);
}
