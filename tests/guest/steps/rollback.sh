kubectl gpumend pause --reason rollback
# Keep out each node that is held for something 0.1.0 cannot check.
kubectl get gpuremediations -o json | jq -r '
  def newer: .code and .check != "kernel-log" and .check != "nvml";
  .items[] | select(.status.finishedAt == null and (.spec.planned.step == "Hold" or any(.status.faults[]?; newer))).spec.nodeName
' | xargs -r -n1 kubectl gpumend pause --reason rollback
kubectl delete gpumaintenances --all
helm rollback gpumend "$REVISION" -n gpumend
# Remove the rules that 0.1.0 would misread.
kubectl get gpuremediationpolicies -o json | jq '
  def newer: (.match | .components or .sources or .codes or (.kinds | index("Slowdown"))) or (.steps | index("WaitForRecovery"));
  del(.items[].metadata.resourceVersion)
  | .items[].spec |= (.rules |= map(select(newer | not)) | .maintenanceWindows[].steps -= ["WaitForRecovery"])
' | kubectl replace -f -
kubectl -n gpumend rollout status deployment/gpumend-operator daemonset/gpumend-agent
# Remove the faults that it can neither read nor end.
kubectl get gpuhealths -o json | jq -r '
  def newer: .remedy == "WaitForRecovery" or .kind == "Slowdown";
  .items[] | select(any(.status.faults[]?; newer)) | "\(.metadata.name) \({status: {faults: (.status.faults | map(select(newer | not)))}})"
' | while read -r node patch; do kubectl patch gpuhealth "$node" --subresource=status --type=merge -p "$patch"; done
kubectl gpumend resume
