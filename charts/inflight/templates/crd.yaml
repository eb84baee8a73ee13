{{- if .Values.crds.install }}
{{- /* Not in crds/, which Helm never upgrades. Deleting it would delete every model, hence the policy. */}}
{{- $definition := .Files.Get "files/inferencedeployment.yaml" | fromYaml }}
{{- $_ := set $definition.metadata "annotations" (dict "helm.sh/resource-policy" "keep") }}
{{- toYaml $definition }}
{{- end }}
