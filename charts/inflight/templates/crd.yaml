{{- if .Values.crds.install }}
{{- /* Not in crds/, which Helm never upgrades. Deleting one would delete every resource of its kind, hence the policy. */}}
{{- range list "inferencedeployment" "inferencegateway" "enginepool" }}
{{- $definition := $.Files.Get (printf "files/%s.yaml" .) | fromYaml }}
{{- $_ := set $definition.metadata "annotations" (dict "helm.sh/resource-policy" "keep") }}
---
{{ toYaml $definition }}
{{- end }}
{{- end }}
