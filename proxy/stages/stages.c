#include "proxy/stages/stages.h"

/* Whatever judges or shows a request comes before the keys are put in, and whatever reads a
 * response comes before masking, and so sees it masked. Capture is first, to see just what the
 * sandbox sent and is given. */
const struct stage_ops *const all_stages[] = {
    &capture_stage,     &scan_stage,
    &api_rules_stage,   &api_answers_stage,
    &packages_stage,    &approval_stage,
    &models_stage,      &secret_renewal_stage,
    &ranges_stage,      &credentials_stage,
    &masking_stage,     &login_stage,
    &aws_signing_stage, NULL,
};
