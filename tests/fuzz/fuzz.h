/* Fuzz targets. Each takes any bytes, and aborts if a promise is broken. */
#ifndef FX_TESTS_FUZZ_FUZZ_H
#define FX_TESTS_FUZZ_FUZZ_H

#include <stdlib.h>

#include "core/formats/format.h"

#define promise(condition) ((condition) ? (void)0 : abort())

typedef void fuzz_target(fx_span input);
fuzz_target fuzz_proto, fuzz_envelope, fuzz_compact, fuzz_zstd, fuzz_exact, fuzz_quantize,
    fuzz_safetensors, fuzz_npy, fuzz_lone_npy, fuzz_flower, fuzz_pickle, fuzz_old_torch, fuzz_keras,
    fuzz_keras_archive, fuzz_tensor_db, fuzz_lone_pickle, fuzz_distcp, fuzz_plan, fuzz_requirements,
    fuzz_spec, fuzz_legend, fuzz_adapter_config, fuzz_log, fuzz_mask_header, fuzz_roster,
    fuzz_masked_map, fuzz_key;

/* With the keys in tests/data/v1, which FX_FUZZ_DATA names. */
const fx_read_options *fuzz_options(void);

/* Zeroed, and never NULL. */
void *fuzz_allocate(size_t size);

/* An empty index over borrowed bytes. It is named as a file in tests/data, where the shards of an
 * index are then looked for. */
fx_model *fuzz_model_over(fx_span file);

typedef struct {
    const char *name;
    fx_span content;
} fuzz_member;

/* Fills an empty buffer with a sound zip. */
void fuzz_zip(fx_buf *file, const fuzz_member *members, size_t count);

/* Gives an open proto, if it is named like one, to the reader of residuals or of optimizer states.
 */
void fuzz_take_up_state(const fx_model *old);

/* A failure must be a rejection that says something. Returns true for a success. */
bool fuzz_accepts(fx_status st, const fx_error *err);

/* Reads every value of a model that opened with `st`, unless that would take long, and frees it. */
void fuzz_read_model(fx_model *model, fx_status st, fx_error *err);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

#endif
