/* Fuzz targets. Each takes any bytes, and aborts if a promise is broken. */
#ifndef FX_TESTS_FUZZ_FUZZ_H
#define FX_TESTS_FUZZ_FUZZ_H

#include <stdlib.h>

#include "core/formats/format.h"

#define promise(condition) ((condition) ? (void)0 : abort())

typedef void fuzz_target(fx_span input);
fuzz_target fuzz_proto, fuzz_envelope, fuzz_compact, fuzz_zstd, fuzz_exact, fuzz_quantize,
    fuzz_safetensors, fuzz_npy, fuzz_lone_npy, fuzz_flower, fuzz_pickle, fuzz_old_torch, fuzz_keras,
    fuzz_plan, fuzz_spec, fuzz_log, fuzz_key;

/* With the keys in tests/data/v1, which FX_FUZZ_DATA names. */
const fx_read_options *fuzz_options(void);

/* Zeroed, and never NULL. */
void *fuzz_allocate(size_t size);

/* A failure must be a rejection that says something. Returns true for a success. */
bool fuzz_accepts(fx_status st, const fx_error *err);

/* Reads every value of a model that opened with `st`, unless that would take long, and frees it. */
void fuzz_read_model(fx_model *model, fx_status st, fx_error *err);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

#endif
