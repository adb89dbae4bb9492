/* What the unit tests share. */
#ifndef FX_TESTS_UNIT_SUPPORT_H
#define FX_TESTS_UNIT_SUPPORT_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

#include <cmocka.h>

#include "pipelines/model_file.h"
#include "pipelines/pbuf/pack.h"

/* For calls that need an error to fill. */
extern fx_error test_error;

/* cmocka's own checks jump out of the test, which the analyser cannot see. */
#define require(condition)                                      \
    do {                                                        \
        if (!(condition)) {                                     \
            fail_msg("%s: %s", #condition, test_error.message); \
            abort();                                            \
        }                                                       \
    } while (0)
#define assert_ok(call) require((call) == FX_OK)

uint64_t next_random(uint64_t *seed);
double next_gaussian(uint64_t *seed);
void fill_seeded(void *memory, size_t size, uint64_t seed);
/* Never NULL. Exactly `size` bytes, so that ASan sees an overrun. */
void *allocate(size_t size);

/* Group fixtures: a fresh working folder, which has "test.key" in it. */
int enter_scratch_folder(void **state);
int leave_scratch_folder(void **state);

/* A model of one flat tensor, over borrowed memory. */
fx_model *model_over(const void *values, fx_dtype dtype, size_t count);
/* Packs a model into `path`, with "test.key" if it needs a key, and returns the size. */
uint64_t pack_with(const fx_model *model, const char *spec, const char *path);
/* The same, but it may fail. */
fx_status try_pack(const fx_model *model, const char *spec, const char *path, uint64_t *size);
/* The same, with a base or other options. It fills in their pipeline and audience. */
fx_status try_pack_as(const fx_model *model, const char *spec, fx_pack_options packing,
                      const char *path, uint64_t *size);
/* Through a file and back. Returns the values, for the caller to free; `size` may be NULL. */
void *round_trip(const char *spec, const void *values, fx_dtype dtype, size_t count,
                 uint64_t *size);

#endif
