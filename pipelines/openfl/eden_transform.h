/* The arithmetic of EDEN: random rotations, and a fixed quantizer for the normal distribution. */
#ifndef FX_PIPELINES_OPENFL_EDEN_TRANSFORM_H
#define FX_PIPELINES_OPENFL_EDEN_TRANSFORM_H

#include "core/base/bytes.h"

enum { FX_EDEN_MAX_BITS = 8, FX_EDEN_SHORTEST_SLICE = 8 };

/* The bit planes of a whole tensor: index i is bit i % 8 of byte i / 8 of each plane. */
typedef struct {
    uint8_t *bytes;
    size_t plane_size;
    unsigned bits;
} fx_eden_planes;

/* A slice starts at index `first`, and its `length` is a power of two, at least 8.
 * Encoding overwrites the values, and returns the scale. */
float fx_eden_encode(float *values, size_t first, size_t length, uint32_t seed,
                     const fx_eden_planes *planes);
void fx_eden_decode(float *values, size_t first, size_t length, uint32_t seed, float scale,
                    const fx_eden_planes *planes);

/* The positive centroids for 1 bit, then those for 2 bits, and so on. */
extern const float fx_eden_centroids[(1 << FX_EDEN_MAX_BITS) - 1];

#endif
