/* Whom a new file is encrypted for. fx-key(1) gives the rules, and this is their one place. */
#ifndef FX_PIPELINES_STAGES_AUDIENCE_H
#define FX_PIPELINES_STAGES_AUDIENCE_H

#include "pipelines/pipeline.h"

typedef struct {
    const fx_pipeline *pipeline; /* It encrypts. */
    bool from_plan;              /* Its keys are the plan's, and give way to the user's. */
    fx_keyring *offered;         /* The user's keys, and whatever opened the input. */
    const char *const *recipients;
    size_t recipient_count;
    bool wants_passphrase;
    bool input_is_encrypted;
    size_t input_recipients;
    bool is_party; /* The writer is one of a federation: it reads too, and has no passphrase. */
    /* Optional. Finds the plan's pipeline, which is read only if its keys are needed. */
    fx_status (*find_plan)(void *user, const fx_pipeline **pipeline, fx_error *err);
    void *user;
} fx_audience_request;

/* Fills an empty keyring with at least one key, or a passphrase. Release it after a failure too. */
fx_status fx_audience_decide(fx_keyring *audience, const fx_audience_request *request,
                             const fx_context *ctx, fx_error *err);

#endif
