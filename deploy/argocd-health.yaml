# Teaches Argo CD the health of an InferenceDeployment, an InferenceGateway and an EnginePool:
#   kubectl patch configmap argocd-cm --namespace argocd --patch-file deploy/argocd-health.yaml
data:
  resource.customizations.health.inflight.dev_InferenceDeployment: &health |
    local status = obj.status or {}
    if status.observedGeneration ~= obj.metadata.generation then
      return {status = "Progressing", message = "the operator has yet to see this spec"}
    end

    local conditions = {}
    for _, condition in ipairs(status.conditions or {}) do
      conditions[condition.type] = condition
    end
    local function holds(name)
      return conditions[name] ~= nil and conditions[name].status == "True"
    end

    if holds("Stalled") then
      return {status = "Degraded", message = conditions.Stalled.message}
    end
    if holds("Reconciling") then
      return {status = "Progressing", message = conditions.Reconciling.message}
    end
    if obj.spec.suspend then
      return {status = "Suspended", message = "spec.suspend is true"}
    end
    if holds("Ready") then
      return {status = "Healthy", message = conditions.Ready.message}
    end
    return {status = "Progressing", message = "no pod serves yet"}
  resource.customizations.health.inflight.dev_InferenceGateway: *health
  resource.customizations.health.inflight.dev_EnginePool: *health
