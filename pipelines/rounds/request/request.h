/* What a caller asks of a round; see round.h. */
#ifndef FX_PIPELINES_ROUNDS_REQUEST_REQUEST_H
#define FX_PIPELINES_ROUNDS_REQUEST_REQUEST_H

#include "pipelines/rounds/request/strategy.h"
#include "pipelines/rounds/state/state.h"

/* A round that is under way. An fx_round is one that a history has stored. */
typedef struct fx_open_round fx_open_round;

/* Every model has its names indexed. */
typedef struct {
    const fx_model *const *sites; /* Each is known by its path. The first gives the order. */
    const double *weights;        /* Optional: without them the sites weigh the same. */
    size_t count;
    const fx_model *base; /* Optional: what the round started from. It may have more tensors. */
    const fx_model *rest; /* Optional: the result has its order, and what of it no site sent. */
    const fx_model *like; /* Optional: the sites, the base and the rest take its names. */
    fx_strategy strategy;
    const char *const *roles; /* The user's "GLOB=ROLE". */
    size_t role_count;
    bool has_number;
    int32_t number;        /* Of the result. Without it, that is the sites' round plus one. */
    bool counts_from_base; /* The base's round counts too. Not for arrays, which all claim 0. */
    const fx_state *state; /* Optional: the optimizer's, as the last round left it. */
    const char *map;       /* For the result's metadata. Only masks/sum.c sets it. */
    bool replaces_base;    /* The result is going to take the base's place. */
    bool stores_for_good;  /* `store` cannot take back what it wrote, as to a pipe. */
    bool stores_once;      /* It cannot be called again. */

    /* Keeps the next model and, if the request has one, the next state. Both are computed while
     * they are read, and end with the call. Once it has read them it calls fx_round_conclude, and
     * commits only if that succeeds; it is called again if sites must then be left out.
     * Without `store` there is a report, and no step. */
    fx_status (*store)(void *user, fx_open_round *round, fx_model *next, const fx_state *state,
                       fx_error *err);
    void *user;
} fx_round_request;

#endif
