/* Estimates, from a sample, how many bits a chunk's values would take at any step. */
#ifndef FX_PIPELINES_STAGES_RATE_CURVE_H
#define FX_PIPELINES_STAGES_RATE_CURVE_H

#include <stddef.h>
#include <stdint.h>

/* A step is given by its level: the half octaves by which it exceeds the least float. */
enum { FX_HIGHEST_LEVEL = 512, FX_CURVE_POINTS = 32 };

typedef struct {
    uint32_t finite;                 /* About so many of the values are. */
    uint16_t top;                    /* From this level up, every value becomes zero. */
    uint16_t rates[FX_CURVE_POINTS]; /* At that level, and at each one below it. */
} fx_rate_curve;

/* `count` is 1 to FX_CHUNK_VALUES. */
fx_rate_curve fx_rate_curve_of(const float *values, size_t count);
/* In bits a value. */
double fx_rate_curve_at(const fx_rate_curve *curve, double level);

#endif
