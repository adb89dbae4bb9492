/* The hash of a whole file, as signatures and the history name it. */
#ifndef FX_CORE_KEYS_DIGEST_H
#define FX_CORE_KEYS_DIGEST_H

#include "core/base/input.h"

/* The unkeyed BLAKE2b of `size` bytes. Fails if the file changes meanwhile. */
fx_status fx_input_digest(const fx_input *input, uint8_t *digest, size_t size, fx_error *err);

#endif
