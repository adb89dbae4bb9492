/* Runs the target that FX_FUZZ_TARGET names. */
#include "tests/fuzz/fuzz.h"

#include "core/model/walk.h"
#include "pipelines/pbuf/appendix.h"

static const struct {
    const char *name;
    fuzz_target *run;
} targets[] = {{"proto", fuzz_proto},
               {"envelope", fuzz_envelope},
               {"compact", fuzz_compact},
               {"zstd", fuzz_zstd},
               {"exact", fuzz_exact},
               {"quantize", fuzz_quantize},
               {"safetensors", fuzz_safetensors},
               {"npy", fuzz_npy},
               {"lone_npy", fuzz_lone_npy},
               {"flower", fuzz_flower},
               {"pickle", fuzz_pickle},
               {"old_torch", fuzz_old_torch},
               {"keras", fuzz_keras},
               {"keras_archive", fuzz_keras_archive},
               {"tensor_db", fuzz_tensor_db},
               {"lone_pickle", fuzz_lone_pickle},
               {"distcp", fuzz_distcp},
               {"plan", fuzz_plan},
               {"requirements", fuzz_requirements},
               {"legend", fuzz_legend},
               {"adapter_config", fuzz_adapter_config},
               {"spec", fuzz_spec},
               {"log", fuzz_log},
               {"mask_header", fuzz_mask_header},
               {"roster", fuzz_roster},
               {"masked_map", fuzz_masked_map},
               {"key", fuzz_key}};

const fx_read_options *fuzz_options(void)
{
    static const char *const files[] = {FX_FUZZ_DATA "/shared.key", FX_FUZZ_DATA "/private.key"};
    static fx_keyring keys = {.files = files, .file_count = FX_COUNT(files)};
    static const fx_context ctx = {0};
    static const fx_read_options options = {.ctx = &ctx, .keys = &keys};
    promise(fx_keyring_load(&keys, &ctx, &(fx_error){0}) == FX_OK);
    return &options;
}

void *fuzz_allocate(size_t size)
{
    void *memory = calloc(FX_MAX(size, (size_t)1), 1);
    promise(memory);
    return memory;
}

fx_model *fuzz_model_over(fx_span file)
{
    fx_model *model;
    promise(fx_model_new(&model, FX_FUZZ_DATA "/../fuzzed", &(fx_error){0}) == FX_OK);
    model->input = fx_input_over(file);
    model->size = file.size;
    return model;
}

bool fuzz_accepts(fx_status st, const fx_error *err)
{
    promise(st == FX_OK || ((st == FX_ERR_DATA || st == FX_ERR_USAGE) && err->message[0]));
    return st == FX_OK;
}

void fuzz_read_model(fx_model *model, fx_status st, fx_error *err)
{
    enum { MOST_VALUES = 1 << 19 };
    if (st == FX_OK)
        st = fx_appendix_open(model, err);
    if (fuzz_accepts(st, err) && fx_model_values(model) <= MOST_VALUES)
        fuzz_accepts(fx_walk(model, &(fx_visitor){0}, fuzz_options()->ctx, err), err);
    fx_model_free(model);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const char *name = getenv("FX_FUZZ_TARGET");
    for (size_t i = 0; name && i < FX_COUNT(targets); i++) {
        if (fx_streq(name, targets[i].name)) {
            targets[i].run((fx_span){data, size});
            return 0;
        }
    }
    abort();
}
