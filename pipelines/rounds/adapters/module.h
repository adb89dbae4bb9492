/* One adapted weight. Each member of the round changes it by scale * LEFT * RIGHT, where LEFT is
 * length x rank, and RIGHT is rank x length. The members are the sites, and then the base. */
#ifndef FX_PIPELINES_ROUNDS_ADAPTERS_MODULE_H
#define FX_PIPELINES_ROUNDS_ADAPTERS_MODULE_H

#include "core/matrix/matrix.h"
#include "core/model/model.h"

typedef enum { FX_LEFT, FX_RIGHT } fx_side;
enum { FX_SIDES = 2 };

/* The most that the members' ranks may add up to: the work grows with the cube of that sum. */
enum { FX_MOST_DIRECTIONS = 4096 };

typedef struct {
    const fx_model *model;
    const fx_tensor *factors[FX_SIDES];
    size_t rank; /* Zero if it lacks the module. */
    double scale;
    size_t first;    /* Where its directions begin among those of all members. */
    bool is_spoiled; /* It has a value that is not finite. */
    double share;    /* In the average. */
} fx_member;

typedef struct {
    const char *stem;            /* What its tensors' names begin with. */
    const char *names[FX_SIDES]; /* Of the factors. */
    size_t lengths[FX_SIDES];
    size_t
        left_axis; /* Which of the left factor's has the rank. In the right one it is the first. */
    fx_member *members;
    size_t count, directions; /* Of the members; and the sum of their ranks. */
    const fx_member *lead;    /* The first site of the largest rank. The result has its scale. */
    const fx_member *base;    /* Optional. */
    size_t rank;              /* The result's. */
    bool is_plain;            /* The average of the factors is exact. */

    /* From fx_module_solve. A row of `count` numbers for each member, which have the lengths and
     * the angles that the members' products have. */
    double *places;
    /* For each side, `rank` rows that say how much of each member's direction goes into a direction
     * of the result. Each row goes on for `rank` more, which are random directions. */
    double *mixes[FX_SIDES];
    double squares, lost_squares; /* Of the exact average, and of what the rank leaves out. */
    fx_side anchor; /* The factor whose directions keep their length; the other may be zero. */
} fx_module;

static inline fx_matrix fx_module_mix(const fx_module *module, fx_side side)
{
    return fx_matrix_of_doubles(module->mixes[side], module->rank,
                                module->directions + module->rank);
}

/* One side of a module: the members' factors as floats, one after another. It starts as {0}, and
 * may be loaded again and again. */
typedef struct {
    const fx_module *module;
    fx_side side;
    fx_buf floats;
    bool is_sequential; /* As a reader that it came from was. */
} fx_stack;

/* As it opens readers, it is for one thread at a time. Release the floats afterwards. */
fx_status fx_stack_load(fx_stack *stack, const fx_module *module, fx_side side, fx_scratch *scratch,
                        fx_error *err);
/* Stores the products of every two directions: a square of the module's `directions`. */
fx_status fx_stack_gram(const fx_stack *stack, double *gram, fx_scratch *scratch, fx_error *err);
/* Stores a chunk of the result's factor. */
fx_status fx_stack_mix(const fx_stack *stack, const fx_tensor *factor, uint64_t chunk, void *values,
                       fx_scratch *scratch, fx_error *err);

/* Fills in the places, and the mixes that give the best result of the module's rank. It leaves
 * its buffers on the scratch. */
fx_status fx_module_solve(fx_module *module, const fx_stack stacks[FX_SIDES], fx_scratch *scratch,
                          fx_error *err);

#endif
