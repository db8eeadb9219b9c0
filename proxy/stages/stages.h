/* The stages that the proxy has. */
#pragma once

#include "proxy/core/stage.h"

/* In the order in which a request passes them, with NULL at the end. */
extern const struct stage_ops *const all_stages[];

extern const struct stage_ops capture_stage, scan_stage, api_rules_stage, api_answers_stage,
    packages_stage, approval_stage, models_stage, ranges_stage, credentials_stage, masking_stage;
extern const struct stage_ops secret_renewal_stage, login_stage, aws_signing_stage;
