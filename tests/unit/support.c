/* Seeded data, scratch folders and round trips. */
#include "tests/unit/support.h"

#include <ftw.h>
#include <math.h>
#include <stdio.h>
#include <unistd.h>

#include "core/model/walk.h"
#include "pipelines/pbuf/pack.h"

fx_error test_error;

static char folder[] = "/tmp/fx-test-XXXXXX";
static const char *const key_files[] = {"test.key"};
static const fx_context context = {.threads = 3};

uint64_t next_random(uint64_t *seed)
{
    uint64_t x = *seed += 0x9e3779b97f4a7c15U;
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9U;
    x = (x ^ x >> 27) * 0x94d049bb133111ebU;
    return x ^ x >> 31;
}

double next_gaussian(uint64_t *seed)
{
    double radius = sqrt(-2 * log(((double)(next_random(seed) >> 11) + 1) * 0x1p-53));
    return radius * cos(2 * M_PI * (double)next_random(seed) * 0x1p-64);
}

void fill_seeded(void *memory, size_t size, uint64_t seed)
{
    for (size_t i = 0; i < size; i += 8)
        fx_store((uint8_t *)memory + i, next_random(&seed), FX_MIN(size - i, 8));
}

void *allocate(size_t size)
{
    void *memory = calloc(FX_MAX(size, 1), 1);
    require(memory);
    return memory;
}

int enter_scratch_folder(void **state)
{
    (void)state;
    fx_key *key = NULL;
    require(mkdtemp(folder) && chdir(folder) == 0);
    assert_ok(fx_key_generate(&key, FX_KEY_SHARED, &test_error));
    assert_ok(fx_key_save(key, FX_KEY_SHARED, key_files[0], &test_error));
    fx_key_free(key);
    return 0;
}

static int remove_entry(const char *path, const struct stat *info, int kind, struct FTW *place)
{
    (void)info, (void)kind, (void)place;
    return remove(path);
}

int leave_scratch_folder(void **state)
{
    enum { OPEN_FOLDERS = 8 };
    (void)state;
    return nftw(folder, remove_entry, OPEN_FOLDERS, FTW_DEPTH | FTW_PHYS);
}

fx_model *model_over(const void *values, fx_dtype dtype, size_t count)
{
    fx_model *model;
    fx_tensor tensor = {.name = "t", .dtype = dtype, .rank = 1, .shape = (uint64_t[]){count}};
    assert_ok(fx_model_new(&model, "memory", &test_error));
    assert_ok(fx_model_add(model, &tensor, &test_error));
    model->input = fx_input_over((fx_span){values, count * fx_dtype_size(dtype)});
    return model;
}

fx_status try_pack_as(const fx_model *model, const char *spec, fx_pack_options packing,
                      const char *path, uint64_t *size)
{
    fx_arena arena = {0};
    fx_pipeline pipeline;
    fx_keyring keys = {.files = key_files, .file_count = 1};
    packing.pipeline = &pipeline;
    packing.audience = &keys;
    fx_write_options options = {.ctx = &context, .replace = true, .particulars = &packing};
    assert_ok(fx_keyring_load(&keys, &context, &test_error));
    assert_ok(fx_pipeline_parse(&pipeline, spec, &arena, &test_error));
    fx_status st = fx_model_save(model, path, &fx_format_pbuf, &options, size, &test_error);
    fx_keyring_release(&keys);
    fx_arena_release(&arena);
    return st;
}

fx_status try_pack(const fx_model *model, const char *spec, const char *path, uint64_t *size)
{
    return try_pack_as(model, spec, (fx_pack_options){0}, path, size);
}

uint64_t pack_with(const fx_model *model, const char *spec, const char *path)
{
    uint64_t size;
    assert_ok(try_pack(model, spec, path, &size));
    return size;
}

static fx_status keep_chunk(void *values, const fx_chunk *chunk, fx_error *err)
{
    (void)err;
    size_t offset = chunk->index * FX_CHUNK_VALUES * fx_dtype_size(chunk->tensor->dtype);
    memcpy((uint8_t *)values + offset, chunk->values.data, chunk->values.size);
    return FX_OK;
}

void *round_trip(const char *spec, const void *values, fx_dtype dtype, size_t count, uint64_t *size)
{
    fx_model *model = model_over(values, dtype, count);
    uint64_t packed_size = pack_with(model, spec, "trip.pbuf");
    fx_model_free(model);
    if (size)
        *size = packed_size;

    fx_keyring keys = {.files = key_files, .file_count = 1};
    void *decoded = allocate(count * fx_dtype_size(dtype));
    assert_ok(fx_model_open(&model, "trip.pbuf", &(fx_read_options){.ctx = &context, .keys = &keys},
                            &test_error));
    require(model->count == 1 && model->tensors[0].dtype == dtype &&
            model->tensors[0].count == count);
    assert_ok(fx_walk(model, &(fx_visitor){.finish = keep_chunk, .user = decoded}, &context,
                      &test_error));
    fx_model_free(model);
    fx_keyring_release(&keys);
    return decoded;
}
