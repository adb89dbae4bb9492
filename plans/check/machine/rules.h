/* What the rules for a machine share. */
#ifndef FX_PLANS_CHECK_MACHINE_RULES_H
#define FX_PLANS_CHECK_MACHINE_RULES_H

#include "core/keys/keyring.h"
#include "plans/check/check.h"

/* Where OpenFL looks, whatever `cert_folder` says. A name and ".crt" or ".key" follow a prefix. */
#define FX_CA_CHAIN "cert/cert_chain.crt"
#define FX_AGGREGATOR_PREFIX "cert/server/agg_"
#define FX_SITE_PREFIX "cert/client/col_"

void fx_add_fact(fx_check *c, const char *topic, const char *text);
/* The line of the plan that calls for something, with no excerpt; its first if `node` is NULL. */
fx_mark fx_line_of(const fx_check *c, const fx_node *node);
/* NULL if the file does not open, which other rules report. `keys` may be NULL. */
fx_model *fx_open_init(fx_check *c, fx_keyring *keys);

void fx_check_packages(fx_check *c);
void fx_check_key(fx_check *c);
/* `host` is the name that the aggregator goes by, or NULL if this machine does not run it. */
void fx_check_certificates(fx_check *c, const char *host);
void fx_check_disk(fx_check *c);

#endif
