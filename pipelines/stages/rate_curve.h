/* Estimates, from a sample, how many bits a chunk's values would take at any step. */
#ifndef FX_PIPELINES_STAGES_RATE_CURVE_H
#define FX_PIPELINES_STAGES_RATE_CURVE_H

#include "core/base/error.h"
#include "pipelines/coding/update.h"

/* A step is given by its level: the half octaves by which it exceeds the least float. */
enum { FX_HIGHEST_LEVEL = 512, FX_CURVE_POINTS = 32 };

typedef struct {
    uint32_t finite;                 /* About so many of the values are. */
    uint16_t top;                    /* From this level up, every value becomes zero. */
    uint16_t rates[FX_CURVE_POINTS]; /* At that level, and at each one below it. */
} fx_rate_curve;

/* `update` has 1 to FX_CHUNK_VALUES values. */
fx_status fx_rate_curve_estimate(fx_rate_curve *curve, const fx_update *update, fx_scratch *scratch,
                                 fx_error *err);
/* In bits a value. */
double fx_rate_curve_at(const fx_rate_curve *curve, double level);
/* The same where a bit must be worth as much as on a fine grid with the step at `level`. */
double fx_rate_curve_worth(const fx_rate_curve *curve, double level);
/* The squared error of such a grid. */
double fx_noise_at(double level);

#endif
