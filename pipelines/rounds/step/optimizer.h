/* The server's optimizers. Each takes the average less the base as the direction to step in. */
#ifndef FX_PIPELINES_ROUNDS_STEP_OPTIMIZER_H
#define FX_PIPELINES_ROUNDS_STEP_OPTIMIZER_H

#include "pipelines/rounds/combine/method.h"

typedef enum { FX_FIRST_MOMENT, FX_SECOND_MOMENT, FX_MAX_MOMENTS } fx_moment;

/* Every optimizer's first two settings: the learning rate, and the first moment's decay. */
enum { FX_RATE, FX_DECAY };

/* Optimizers work on runs of so many values, which the compiler turns into vectors. */
enum { FX_STEP_RUN = 128 };

/* A change is the average less the base. */
typedef struct {
    double changes[FX_STEP_RUN], m[FX_STEP_RUN], v[FX_STEP_RUN], moves[FX_STEP_RUN];
} fx_step_run;

typedef void fx_step_fn(const double *restrict settings, fx_step_run *restrict run);

typedef struct {
    const char *name;
    size_t moments;                     /* How many it keeps for each value. */
    fx_step_fn *update[FX_MAX_MOMENTS]; /* Each needs only the changes and its own moment. */
    fx_step_fn *move;                   /* Sets the moves, once the moments are up to date. */
    const fx_setting *settings;
    size_t setting_count;
} fx_optimizer;

/* Ends with an empty row. */
extern const fx_optimizer fx_optimizers[];
/* False if the old moments have no effect on a step. */
bool fx_optimizer_remembers(const fx_optimizer *optimizer, const double *settings);

#endif
