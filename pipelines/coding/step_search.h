/* Finds the step at which a coder meets a size. It knows nothing of the coder but its excess. */
#ifndef FX_PIPELINES_CODING_STEP_SEARCH_H
#define FX_PIPELINES_CODING_STEP_SEARCH_H

#include <stdbool.h>

/* A float's bits are nearly its logarithm, which makes them an exact scale to search on. A step's
 * place on that scale is its `position`, and doubling the step adds this much to it. */
#define FX_OCTAVE ((double)(1 << 23))

typedef struct {
    /* Codes at a step, and returns by how many bits a value the result is too large. */
    double (*excess_at)(void *coder, float step);
    /* Optional: an estimate of that, for a small part of the cost. It leaves no result. */
    double (*rough_excess_at)(void *coder, float step);
    void *coder;
    double bits;                    /* The size that the excess is measured from. */
    double guess, finest, coarsest; /* Positions. */
} fx_step_search;

/* The last call of `excess_at` is for the chosen step, so the coder is left holding the result.
 * Returns false if every step that was tried left bits to spare. */
bool fx_step_search_run(const fx_step_search *search);
/* A better guess, from rough trials alone. The coder is left with the counts of the last. */
double fx_step_search_roughly(const fx_step_search *search);

#endif
