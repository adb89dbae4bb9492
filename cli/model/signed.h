/* What the signature of a model says of it. fx-model(1) gives the text of the comment. */
#ifndef FX_CLI_MODEL_SIGNED_H
#define FX_CLI_MODEL_SIGNED_H

#include "cli/session/session.h"
#include "cli/term/json.h"
#include "core/keys/signature.h"

/* Opens the file that `name` stands for, and parses none of it. The session frees the model. */
fx_status cli_open_bytes(cli_session *session, const char *name, fx_model **model, fx_error *err);
/* Makes that a model, from the same open file. */
fx_status cli_parse_bytes(cli_session *session, fx_model *model, fx_error *err);

/* The comment to sign. `plan_hash` may be empty. */
fx_status cli_describe_model(cli_session *session, const fx_model *model, const char *plan_hash,
                             fx_line *comment, fx_error *err);

typedef struct {
    fx_signature signature;
    const char *signer;
    /* Set by cli_check_comment. */
    fx_label fingerprint, plan_hash;
    bool has_round;
    int32_t round;
} cli_signed;

/* Holds a model, which is unlocked, to the comment of a signature that passed its check. */
fx_status cli_check_comment(cli_session *session, const fx_model *model, cli_signed *claim,
                            fx_error *err);
void cli_print_signed(const cli_signed *claim);
/* `claim` may be NULL. */
void cli_json_signed(cli_json *json, const char *key, const cli_signed *claim);

#endif
